import pytest

from mpibridge._base import settings


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("MPIBRIDGE_DEVICE", "cuda", "MPIBRIDGE_DEVICE is 'cuda'.*'gpu'"),
        ("MPIBRIDGE_FFT_ENGINE", "fftw", "MPIBRIDGE_FFT_ENGINE is 'fftw'.*'native'"),
        ("MPIBRIDGE_DEVCE", "gpu", "Did you mean MPIBRIDGE_DEVICE"),
    ],
)
def test_misspelt_setting_is_refused(monkeypatch, variable, value, message):
    monkeypatch.setenv(variable, value)
    with pytest.raises(ValueError, match=message):
        settings.check()


def test_unknown_setting_is_pointed_out(monkeypatch):
    monkeypatch.setenv("MPIBRIDGE_COLOUR", "1")
    with pytest.warns(UserWarning, match="MPIBRIDGE_COLOUR has no effect"):
        settings.check()


def test_argument_wins_over_variable(monkeypatch):
    monkeypatch.setenv("MPIBRIDGE_DEVICE", "auto")
    assert settings.choice("DEVICE", "device") == "auto"
    assert settings.choice("DEVICE", "device", "cpu") == "cpu"


@pytest.mark.parametrize(("node", "count"), [(0, 4), (1, 4), (2, 3)])
def test_slurm_tasks_on_this_node(monkeypatch, node, count):
    monkeypatch.setattr("os.environ", settings.without_launch())
    step = {"STEP_NUM_TASKS": 11, "PROCID": 9, "STEP_TASKS_PER_NODE": "4(x2),3", "LOCALID": 1}
    for name, value in {**step, "NODEID": node}.items():
        monkeypatch.setenv("SLURM_" + name, str(value))
    assert settings.launch()[2:] == (11, 9, count, 1)


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ("PALS_RANKID=6 PALS_LOCAL_RANKID=2 PALS_LOCAL_SIZE=4", (7, 6, 4, 2)),
        ("PMI_SIZE=3 PMI_RANK=1 MPI_APPNUM=0", (3, 1, 3, 1)),
        ("PMI_SIZE=3 PMI_RANK=1", None),  # As under Slurm, these say nothing of the nodes.
    ],
)
def test_other_launchers(monkeypatch, variables, expected):
    clean = settings.without_launch()
    monkeypatch.setattr("os.environ", clean | dict(v.split("=") for v in variables.split()))
    assert (settings.launch() and settings.launch()[2:]) == expected
    assert not settings.without_launch().keys() & {"PALS_RANKID", "PMI_RANK", "MPI_APPNUM"}
