from octa_rt.cli import doctor
from octa_rt.cli.main import main
from octa_rt.core.errors import InputError
from octa_rt.inference import cuda, engine
from octa_rt.inference.model_set import ModelSet


def test_it_says_where_things_are_and_fails_on_a_damaged_model(monkeypatch, capsys):
    assert main(["doctor", "--no-warm-up"]) == 0
    topics = {line[:18].strip() for line in capsys.readouterr().out.splitlines()}
    assert topics >= {
        (cuda.cards() or ["cuda"])[0],
        "--device auto",
        "models bundled",
        "models retina",
        "compiled kernels",
    }

    def damaged(*_):
        raise InputError("damaged")

    monkeypatch.setattr(ModelSet, "read", damaged)
    assert main(["doctor"]) == 1


def test_it_reports_networks_that_fail_on_a_working_card(monkeypatch):
    def cpu_only(model, device, precision, real=engine.open_session):
        if device == "cuda":
            raise RuntimeError("no kernel image")
        return real(model, device, precision)

    monkeypatch.setattr(cuda, "cuda_problem", lambda card: None)
    monkeypatch.setattr(engine, "open_session", cpu_only)
    assert "no kernel image" in doctor._against_the_cpu("cuda", "exact")
