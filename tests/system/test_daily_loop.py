"""A workspace and SSH together. Their other tests need only one VMM."""


def test_work_done_over_ssh_comes_back(home, tmp_path):
    for name in "kept", "gone":
        (tmp_path / name).write_text("first\n")
    sandbox = home.create(f"--workspace={tmp_path}")
    sandbox.do("suspend")
    home("ssh", sandbox.id, "--", "cd /workspace; rm gone; cat >>kept", input="second\n")
    assert "+second" in home("diff", sandbox.id)
    home("apply", sandbox.id)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"kept": "first\nsecond\n"}
