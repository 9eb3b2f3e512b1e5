from itertools import product

from cmux_team.model.run import Phase


def reachable(without):
    found = {Phase.PREPARING}
    for _, phase, other in product(Phase, Phase, Phase):
        if phase in found and other is not without and phase.may_lead_to(other):
            found.add(other)
    return found


def test_no_way_to_the_base_goes_round_the_commit_that_makes_a_candidate():
    assert reachable(without=None) == set(Phase)
    assert reachable(without=Phase.COMMITTING).isdisjoint({Phase.LANDING, Phase.PUBLISHING})


def test_a_task_can_end_from_any_phase_and_never_comes_back():
    assert all(phase.may_lead_to(Phase.CLEANING) for phase in Phase)
    assert [phase for phase in Phase if Phase.CLEANING.may_lead_to(phase)] == [Phase.CLEANING]
