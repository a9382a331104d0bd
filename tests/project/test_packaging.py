"""What users install, what importing it costs them, and what their editors see."""

import runpy
import shutil
import subprocess
import sys
import zipfile

from tests.support.programs import ROOT, run


def command(*words, cwd):
    result = subprocess.run(list(map(str, words)), cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_a_wheel_and_a_git_url_install_and_run_outside_the_checkout(tmp_path):
    source, environment = tmp_path / "source", tmp_path / "environment"
    shutil.copytree(ROOT / "aclnn", source / "aclnn", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    git = "git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for words in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Source"]):
        command(*git, *words, cwd=source)
    command(sys.executable, "-m", "build", "--outdir", tmp_path, cwd=source)
    (wheel,) = tmp_path.glob("*.whl")
    shipped = {name for name in zipfile.ZipFile(wheel).namelist() if name.startswith("aclnn/")}
    assert shipped == set(command(*git, "ls-files", "aclnn", cwd=source).split())

    command(sys.executable, "-m", "venv", environment, cwd=tmp_path)
    python, script = environment / "bin/python", environment / "bin/aclnn"
    for what in ([wheel], ["--force-reinstall", "--no-deps", f"git+{source.as_uri()}"]):
        command(python, "-m", "pip", "install", "--no-compile", *what, cwd=tmp_path)
        assert "correct" in command(python, ROOT / "examples/glu_backward.py", cwd=tmp_path)
        assert "SplitV" in command(
            script, "plan", "glu", "f32[4]", "--platform", "910", cwd=tmp_path
        )
    assert "torch         not installed" in command(python, "-m", "aclnn", "info", cwd=tmp_path)
    command(script, "selftest", "-o", "glu", "--dtype", "bfloat16", cwd=tmp_path)


def test_import_loads_nothing_optional_or_slow():
    heavy = {"torch", "cuda", "llvmlite", "ml_dtypes", "typer", "rich"}
    assert run(f"import sys, aclnn; print(sorted({heavy} & set(sys.modules)))") == "[]"


def test_the_stub_is_current():
    stub = runpy.run_path(str(ROOT / "tools/write_stub.py"))["stub"]()
    assert stub == (ROOT / "aclnn/__init__.pyi").read_text(), "run `make derived`"


def test_a_type_checker_sees_each_operators_parameters(tmp_path):
    program = tmp_path / "program.py"
    program.write_text(
        "import aclnn\n"
        "size, executor = aclnn.glu.get_workspace_size(0, dim=1, out=0, platform='910')\n"
        "aclnn.glu.run(None, executor)\n"
        "aclnn.glu(0, dim='last')\n"
    )
    words = [sys.executable, "-m", "mypy", "--follow-imports=silent", str(program)]
    printed = subprocess.run(words, cwd=ROOT, capture_output=True, text=True).stdout
    assert 'program.py:4: error: Argument "dim"' in printed and "Found 1 error" in printed
