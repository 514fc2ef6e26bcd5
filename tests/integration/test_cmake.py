import json
import re
import shutil

import pytest

from support import ROOT, arm_tool, axisfold, on_arm, run, tool, write

PROJECT = """
    cmake_minimum_required(VERSION 3.20)
    project(user C)
    add_compile_options(-ffast-math)
    add_compile_definitions(AF_NO_AVX512 AF_NO_AVX2)
    find_package(axisfold REQUIRED)
    add_subdirectory("sub dir")
    add_executable(main main.c)
    target_link_libraries(main PRIVATE mine)
"""
LIBRARY = 'axisfold_add_library(mine SOURCE "my ops.py" METAL)'
OPS = """
    import axisfold as af
    from helper import SCALE

    @af.op()
    def peak(x):
        return af.max(x) * SCALE
"""
MAIN = """
    #include <stdio.h>
    #include "mine.h"
    #include "mine_metal.h"
    int main(void) {
        static af_metal_plan plan;
        const union { uint32_t bits[4]; float x[4]; } in = {{0, 0x3f800000, 0x7fc00000, 0}};
        float out[2];
        if (mine_peak_f32(2, 2, 1, in.x, out, NULL)) return 1;
        if (mine_peak_f32_metal_plan(2, 2, 1, (af_metal_limits){256, 32}, &plan)) return 1;
        return printf("%g %g %s", out[0], out[1], plan.dispatches[0].kernel) < 0;
    }
"""


def configure(source, *options):
    folder = axisfold("--cmake-dir").strip()
    run(
        tool("cmake"), "-S", source, "-B", source / "my build", f"-Daxisfold_DIR={folder}", *options
    )
    return source / "my build"


def regenerates(build):
    return "Generating the kernels" in run("cmake", "--build", build, "-j2")


@pytest.fixture
def project(tmp_path):
    files = {"CMakeLists.txt": PROJECT, "main.c": MAIN, "sub dir/CMakeLists.txt": LIBRARY}
    files |= {"sub dir/my ops.py": OPS, "sub dir/helper.py": "SCALE = 2"}
    for name, text in files.items():
        write(tmp_path / "my project" / name, text)
    return tmp_path / "my project"


@pytest.mark.parametrize(("generator", "program"), [("Unix Makefiles", "make"), ("Ninja", "ninja")])
def test_it_regenerates_when_a_source_changes_and_not_otherwise(generator, program, project):
    build = configure(project, "-G", generator, f"-DCMAKE_MAKE_PROGRAM={tool(program)}")
    assert regenerates(build)
    assert run(build / "main") == "2 nan mine_peak_f32_streamed"
    assert not regenerates(build)
    (build / "sub dir/mine_generated/metal/mine_metal.h").unlink()
    assert regenerates(build)
    write(project / "sub dir/helper.py", "SCALE = 3")
    assert regenerates(build)
    assert run(build / "main").startswith("3 nan")
    assert not regenerates(build)
    write(project / "sub dir/my ops.py", OPS.replace("from helper import SCALE", "SCALE = 4"))
    (project / "sub dir/helper.py").unlink()
    assert regenerates(build)
    assert run(build / "main").startswith("4 nan")
    assert not regenerates(build)
    write(project / "sub dir/CMakeLists.txt", LIBRARY.replace("METAL", "METAL DTYPES f32"))
    assert regenerates(build)


@pytest.mark.parametrize(
    ("wanted", "status"), [("0.1", 0), ("0.1...<99", 0), ("0.1...0.2", 1), ("99", 1)]
)
def test_the_version_that_a_project_asks_for(wanted, status, tmp_path):
    write(tmp_path / "CMakeLists.txt", f"""
        cmake_minimum_required(VERSION 3.20)
        project(user C)
        find_package(axisfold {wanted} REQUIRED)
    """)  # fmt: skip
    folder = ROOT / "dsl/axisfold/cmake"
    printed = run(tool("cmake"), f"-Daxisfold_DIR={folder}", ".", cwd=tmp_path, status=status)
    assert ("compatible" in printed) == bool(status)


def test_cross_compiling(project):
    toolchain = ["-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_SYSTEM_PROCESSOR=aarch64"]
    build = configure(project, *toolchain, f"-DCMAKE_C_COMPILER={arm_tool('gcc')}")
    assert regenerates(build)
    assert run(*on_arm(build / "main")).startswith("2 nan")


def test_a_library_of_only_what_an_engine_needs(project):
    options = "METAL TARGETS avx2 scalar ENTRIES plain nd INSIDE 1 8"
    write(project / "sub dir/CMakeLists.txt", LIBRARY.replace("METAL", options))
    build = configure(project)
    assert regenerates(build)
    assert run(build / "main").startswith("2 nan")
    source = (build / "sub dir/mine_generated/c/mine.c").read_text()
    assert set(re.findall(r"af_status mine_peak_f32(\w*)", source)) == {"", "_nd"}
    assert "inside != 1 && described->inside != 8" in source
    assert "kernel_avx2" in source
    assert "kernel_neon" not in source


def test_the_parents_optimisation_is_kept_unless_there_is_none(tmp_path):
    write(tmp_path / "CMakeLists.txt", """
        cmake_minimum_required(VERSION 3.20)
        project(user C)
        find_package(axisfold REQUIRED)
        axisfold_add_library(inherits SOURCE axisfold.ops SINGLE_FILE)
        axisfold_add_library(small SOURCE axisfold.ops SINGLE_FILE)
        target_compile_options(small PRIVATE -Os)
        add_compile_options($<$<COMPILE_LANGUAGE:C>:-O0>)
        axisfold_add_library(off SOURCE axisfold.ops SINGLE_FILE)
    """)  # fmt: skip
    for build_type, flags, inherited in [
        ("", "", "-O2"),
        ("Debug", "-Og", "-O2"),
        ("Debug", "-O3", "-O3"),
        ("Release", "-O0", "-O3"),
        ("MinSizeRel", "", "-Os"),
        ("", "-Ofast", "-O2"),
    ]:
        options = [f"-DCMAKE_BUILD_TYPE={build_type}", f"-DCMAKE_C_FLAGS={flags}"]
        build = configure(tmp_path, *options, "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON")
        levels = {
            each["file"].rpartition("/")[2]: re.findall(r" (-O\w*)", each["command"])[-1]
            for each in json.loads((build / "compile_commands.json").read_text())
        }
        assert levels == {"inherits.c": inherited, "small.c": "-Os", "off.c": "-O2"}


def test_the_engine_example(tmp_path):
    build = configure(shutil.copytree(ROOT / "examples/engine", tmp_path / "engine"))
    assert regenerates(build)
    assert run(build / "engine").startswith("status 0, 0 wrong rows")
