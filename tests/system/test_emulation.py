"""Faults of the emulator, which a guest has to be kept clear of."""

import platform
import subprocess

import pytest

pytestmark = pytest.mark.any_vmm

# Exits with 1 if the operand of the addition turns up in the flags, where a processor has only zeros.
FLAGS_PROBE = r"""
static __int128 pair;
int main(void) {
    unsigned long sum = 1, low = 0, high = 0, flags;
    __asm__ volatile("pushf; popf; add $0x7fc00000, %0; cmpxchg16b %4; pushf; pop %1"
                     : "+r"(sum), "=r"(flags), "+a"(low), "+d"(high), "+m"(pair) : "b"(0), "c"(0) : "cc");
    return flags >> 22 != 0;
}
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86-64 has the instruction")
def test_the_kernel_goes_without_cmpxchg16b_where_it_spoils_the_flags(sandbox, tmp_path):
    probe = tmp_path / "probe"
    compiler = ["gcc", "-O1", "-static", "-mno-red-zone", "-xc", "-", "-o", probe]
    subprocess.run(compiler, input=FLAGS_PROBE, text=True, check=True)
    assert subprocess.run([probe]).returncode == 0
    sandbox.home("cp", probe, f"{sandbox.id}:/tmp/probe")

    is_sound = {0: True, 1: False}[sandbox.attempt("/tmp/probe").returncode]
    assert ("cx16" in sandbox("cat /proc/cpuinfo").split()) == is_sound
    assert "x86-64-v2 (supported" in sandbox("ld.so --help")
