import pytest

import chipwise


@pytest.mark.parametrize("model", ["resnet-50", "dlrm", "lstm"])
def test_an_estimate_reproduces_every_training_option(model):
    plan = chipwise.plan_training(model, samples="200M", deadline="2d", global_batch=4096)
    assert len({option.vendor for option in plan.options}) >= 3
    for option in plan.options:
        settings, speed = option.settings, chipwise.estimate_step(model, **option.settings).samples_per_s_per_chip
        assert speed == option.samples_per_s_per_chip
        slots = option.chips * settings["batch_per_chip"] * settings["accumulation"]
        assert 4096 <= slots < 2 * 4096
        work_s = 200e6 / 4096 * slots / option.chips / speed.value
        assert option.days.value * option.goodput * 86400 == pytest.approx(work_s)


@pytest.mark.parametrize(("model", "rate", "limit_ms"), [("bert-base", 20_000, 20), ("flux", 1, 30_000)])
def test_an_estimate_reproduces_every_serving_option(model, rate, limit_ms):
    plan = chipwise.plan_serving(model, rate=rate, latency=f"{limit_ms}ms")
    assert len(plan.options) >= 8
    for option in plan.options:
        assert chipwise.estimate_step(model, **option.settings).latency_ms == option.latency_ms
        assert option.latency_ms.value <= limit_ms
        assert option.usd_per_million_requests.value == pytest.approx(option.usd_per_hour / 3600 / rate * 1e6)


def test_a_slow_loader_makes_the_fastest_chips_a_waste():
    free, starved = (
        {o.chip: o for o in chipwise.plan_training("resnet-50", samples="100M", chip="b200,l4", **loader).options}
        for loader in ({}, {"loader_rate": 1500})
    )
    assert starved["b200"].limited_by == "input pipeline"
    assert starved["b200"].usd_total.value > 4 * free["b200"].usd_total.value
    assert starved["l4"].usd_total.value == pytest.approx(free["l4"].usd_total.value)


@pytest.mark.parametrize(
    ("model", "job"), [("llama-3.1-8b", {"input_tokens": 1000, "output_tokens": 200}), ("whisper-small", {})]
)
def test_a_batch_takes_its_requests_over_its_speed(model, job):
    plan = chipwise.plan_batch(model, requests="10M", deadline="2d", **job)
    assert len(plan.options) >= 8
    for option in plan.options:
        if job:
            rate = chipwise.estimate_serving(model, **option.settings).output_tokens_per_s.value / 200
        else:
            rate = chipwise.estimate_step(model, **option.settings).samples_per_s_per_chip.value * option.chips
        assert option.days.value * option.goodput * 86400 == pytest.approx(1e7 / rate), option.chip
        assert option.days.value <= 2


def test_a_sweep_finds_where_one_chip_overtakes_another():
    result = chipwise.sweep("bert-large", mode="infer", chip="h100,v6e", price={"h100": 2.7, "v6e": 2.7})
    speeds = {series.chip: series.samples_per_s_per_chip for series in result.series}
    at_32 = chipwise.estimate_step("bert-large", mode="infer", chip="v6e", batch_per_chip=32)
    assert speeds["tpu-v6e"][result.batches.index(32)] == at_32.samples_per_s_per_chip
    by_speed, by_cost = result.crossings
    assert (by_speed.chip, by_speed.from_batch) == (by_cost.chip, by_cost.from_batch)
    ahead = [a.value > b.value for a, b in zip(speeds[by_speed.chip], speeds[by_speed.overtakes], strict=True)]
    first = result.batches.index(by_speed.from_batch)
    assert all(ahead[first:])
    assert first == 0 or not ahead[first - 1]


def test_a_heavy_feed_is_not_taken_on_trust():
    def warned(model, **more):
        plan = chipwise.plan_training(model, samples="100M", chip="b200", **more)
        return any("--loader-rate" in warning for warning in plan.warnings)

    assert warned("resnet-50")
    assert not warned("resnet-50", loader_rate=5000)
    assert not warned("bert-large")


def test_a_pytorch_team_gets_a_pytorch_stack_on_a_tpu():
    plan = chipwise.plan_training("resnet-50", samples="100M", chip="v6e", framework="pytorch")
    assert plan.options[0].settings["stack"] == "torch-xla"


def test_a_loader_feeds_only_the_chips_of_the_machine_that_is_rented():
    """A billion samples in 10 hours are 27,778 a second, which takes 28 hosts that feed 1,000 each."""
    option = chipwise.plan_batch("resnet-50", requests="1B", deadline="10h", chip="l4", loader_rate=1000).options[0]
    assert option.feed.chips == option.settings["host_chips"] == 1
    assert 28 <= option.chips <= 32
    speed = chipwise.estimate_step("resnet-50", **option.settings).samples_per_s_per_chip
    assert speed.value == pytest.approx(1000)
    served = chipwise.plan_serving("resnet-50", rate=5000, chip="l4", loader_rate=1000).options[0]
    assert 5 <= served.chips <= 7


def test_sparse_updates_of_tables_are_a_stated_assumption():
    assert any("a row at a time" in a for a in chipwise.plan_training("dlrm", samples="1B", chip="h100").assumptions)
