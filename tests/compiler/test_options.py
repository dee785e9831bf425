from reverie.compiler.options import safe_options


def test_a_card_is_asked_to_repeat_itself_unless_the_user_has_chosen(monkeypatch):
    usual = safe_options.__wrapped__()
    assert usual["xla_gpu_deterministic_ops"] is True and usual["xla_gpu_autotune_level"] == 0
    monkeypatch.setenv("XLA_FLAGS", "--xla_gpu_deterministic_ops=false")
    assert safe_options.__wrapped__() == {name: own for name, own in usual.items() if "gpu" not in name}
