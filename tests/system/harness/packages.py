"""A package for guests to install."""

import zipfile


def publish_wheel(files):
    (files / "simple/tiny").mkdir(parents=True)
    name = "tiny-1.0-py3-none-any.whl"
    (files / "simple/tiny/index.html").write_text(f'<!DOCTYPE html><a href="/{name}">{name}</a>')
    with zipfile.ZipFile(files / name, "w") as wheel:
        wheel.writestr("tiny.py", "print('from pip')")
        wheel.writestr("tiny-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n")
        wheel.writestr(
            "tiny-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        wheel.writestr("tiny-1.0.dist-info/RECORD", "")
