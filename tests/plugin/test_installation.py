import os
import shutil
import subprocess
import sys
import zipfile

from tests.support.project import ROOT

SHIPPED = ["pyproject.toml", "README.md", "LICENSE", ".gitignore", "pytest_agentbench", "suites", "fixtures"]
PIP = [sys.executable, "-m", "pip", "--quiet"]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation"]


def build_wheel(source, folder):
    subprocess.run([*PIP, "wheel", *OFFLINE, "--wheel-dir", folder, source], check=True)
    (wheel,) = folder.glob("*.whl")
    return wheel


def contents(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {file.filename: file.CRC for file in archive.infolist()}


def test_package_installed_from_a_folder_or_from_git_runs_in_an_empty_folder(project, tmp_path):
    project.starts_cold = True
    (clone := tmp_path / "clone").mkdir()
    for name in SHIPPED:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, clone / name)
    wheel = build_wheel(clone, tmp_path / "from-folder")
    git = ["git", "-C", clone, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "All"]):
        subprocess.run([*git, *command], check=True)
    assert contents(build_wheel(f"git+{clone.as_uri()}", tmp_path / "from-git")) == contents(wheel)
    subprocess.run([*PIP, "install", *OFFLINE, "--target", site := tmp_path / "site", wheel], check=True)
    shutil.rmtree(clone)

    run = project.pytest(
        "--bench=osworld-g", "--bench-demo", "--bench-out=run", "-v", "-n2", env={"PYTHONPATH": str(site)}
    )
    assert run.code == 0, run
    assert "PASSED suites/test_osworld_g.py::test_osworld_g[mail-0]" in run.text
    assert project.results()["mail-0"]["details"]["image"].startswith(f"{site}{os.sep}pytest_agentbench")
    assert (project.path / "run/report.html").exists()
    names = [f"--bench={name}" for name in ("androidworld", "android-bench", "harbor")]
    run = project.pytest(*names, "--bench-demo", "--collect-only", "-q", env={"PYTHONPATH": str(site)})
    assert run.code == 0, run
    assert len({line.partition("::")[0] for line in run.text.splitlines() if line.startswith("suites/")}) == 3


def test_benchmark_runs_in_a_clone_without_the_test_extras(project):
    project.starts_cold = True
    for name in ("hypothesis", "openai", "anthropic", "playwright"):
        project.write(f"{name}.py", "raise ImportError('not installed')")
    env, out = {"PYTHONPATH": str(project.path)}, f"--bench-out={project.path / 'run'}"
    project.path = ROOT
    run = project.pytest(
        "--bench=osworld-g", "--bench-demo", out, "-pno:hypothesispytest", "-pno:cacheprovider", env=env
    )
    assert run.code == 0, run


def test_a_grounding_run_rewrites_only_its_suite_and_imports_no_container_code(project):
    project.starts_cold = True
    conftest = """
        import sys

        def pytest_terminal_summary(terminalreporter):
            ours = {name: one for name, one in sys.modules.items() if name.startswith("pytest_agentbench.")}
            assert "@pytest_ar" not in vars(ours["pytest_agentbench.core.ledger"])
            assert "pytest_agentbench.runtime.containers" not in ours
            (suite,) = [one for name, one in sys.modules.items() if name.endswith("test_osworld_g")]
            terminalreporter.write_line(f"suite rewritten: {'@pytest_ar' in vars(suite)}")
    """
    project.write("conftest.py", conftest)
    run = project.pytest("--bench=osworld-g", "--bench-demo")
    assert run.code == 0, run
    assert "suite rewritten: True" in run.text
