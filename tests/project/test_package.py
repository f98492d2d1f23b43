import zipfile


def test_the_wheel_is_pure_python_and_holds_every_source_file(python, pytestconfig, tmp_path):
    python("-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path)
    (wheel,) = tmp_path.iterdir()
    assert wheel.name.endswith("-py3-none-any.whl")

    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
        (metadata,) = (name for name in archive.namelist() if name.endswith("/METADATA"))
        lines = archive.read(metadata).decode().splitlines()
    source = pytestconfig.rootpath / "src"
    wanted = (path for kind in ("*.py", "*.cuh", "py.typed") for path in source.rglob(kind))
    assert packed == {path.relative_to(source).as_posix() for path in wanted}
    assert {"upsweep/py.typed", "upsweep/backends/cuda/include/arch.cuh"} <= packed
    assert {f"Provides-Extra: {extra}" for extra in ("cu12", "cu13", "torch")} <= set(lines)


def test_importing_loads_no_compiler_and_no_framework(python):
    loaded = python("-c", "import sys, upsweep; print(*sys.modules)").split()
    packages = {name.partition(".")[0] for name in loaded}
    assert "upsweep" in packages
    assert not packages & {"cuda", "cupy", "jax", "llvmlite", "numba", "rich", "torch", "typer"}
