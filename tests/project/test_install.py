import json
import shutil
import site
import sys
import sysconfig
import venv
import zipfile
from io import BytesIO
from pathlib import Path

import pytest

import knn_lab
from knn_lab.tracking.wheel import build_wheel

OFFLINE = ("--no-deps", "--no-build-isolation", "--no-index", "--quiet")
SERVING_SCRIPT = """
import sys, mlflow.pyfunc, pandas, knn_lab
from knn_lab.tracking.wheel import build_wheel
model = mlflow.pyfunc.load_model(sys.argv[1])
table = pandas.read_csv(knn_lab.__path__[0] + "/tables/boston.csv")
print(len(model.predict(table)), build_wheel().filename)
"""


def read_package_files(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist() if "dist-info" not in name}


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installation_runs_and_saves_its_code_with_model(source, repository, run_shell, tmp_path):
    environment, project = tmp_path / "venv", tmp_path / "project"
    project.mkdir()
    venv.create(environment, symlinks=True)
    python = environment / "bin/python"
    pip_install = (python, "-m", "pip", "install")
    packages = Path(sysconfig.get_path("purelib", vars={"base": environment}))
    # Shares the dependencies. A directory in a .pth file does not bring the editable install.
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))

    requirement = f"git+{repository.as_uri()}"
    if source == "wheel":
        run_shell(sys.executable, "-m", "pip", "wheel", *OFFLINE, repository, cwd=tmp_path)
        requirement = next(tmp_path.glob("*.whl"))
    run_shell(*pip_install, *OFFLINE, "-I", requirement, cwd=project)
    origin = run_shell(python, "-c", "import knn_lab; print(knn_lab.__file__)", cwd=project)
    assert Path(origin.strip()).is_relative_to(packages)

    checkout = Path(knn_lab.__file__).parent
    for kernel in checkout.rglob("*.nbc"):  # so that only a few quick kernels are compiled again
        if "preprocessing" not in kernel.name:
            shutil.copy(kernel, packages / "knn_lab" / kernel.relative_to(checkout))
    overrides = ("study=quick", "baselines=false", *["report=false"] * (source == "git"))
    command = (environment / "bin/knn-lab", "experiment=boston", *overrides)
    assert run_shell(*command, cwd=project, include_stderr=True).count("Compiling") == 1
    (result,) = project.glob("experiments/runs/boston-*")
    assert json.loads((result / "metrics.json").read_bytes())["test_score"] > 0.6
    assert (result / "report.html").is_file() == (source == "wheel")

    model = result / "model"
    (wheel,) = model.glob("wheels/*.whl")
    expected = read_package_files(BytesIO(build_wheel().content))
    assert read_package_files(wheel) == expected
    if source == "wheel":
        assert expected.keys() == read_package_files(requirement).keys()
        # As MLflow installs a model's environment, but with no index to ask.
        run_shell(*pip_install, *OFFLINE, "--force-reinstall", wheel, cwd=model)
        run_shell(*pip_install, "--no-index", "-r", "requirements.txt", cwd=model)
        output = run_shell(python, "-c", SERVING_SCRIPT, model, cwd=project)
        assert output.split() == ["506", wheel.name]
