import threading

import pytest

from gpuwizard.model.problem import Cancelled
from gpuwizard.system.connections import FIRST, MOST, WINDOW, Connections


def limits_over(link, windows=30, refusals=0):
    """The limit in each window, where `link` gives the rate for a number of connections."""
    now = [0.0]
    connections = Connections(lambda: now[0])
    connections._waiting.add((0, 0))  # a request that waits its turn
    for _ in range(refusals):
        connections.back_off()
    limits = []
    for _ in range(windows):
        limits.append(connections.limit)
        now[0] += WINDOW
        connections.received(link(connections.limit))
    return limits


def test_slow_connections_are_added_up_to_the_limit():
    assert limits_over(lambda count: 5 * count)[:5] == [FIRST, 8, MOST, MOST, MOST]


@pytest.mark.parametrize(("link", "enough"), [(20, FIRST), (40, 8)])
def test_connections_that_do_not_raise_the_rate_are_given_up(link, enough):
    limits = limits_over(lambda count: min(5 * count, link))
    assert limits.count(enough) >= 25
    assert max(limits) == 2 * enough


def test_after_a_refusal_the_limit_does_not_rise_again():
    assert set(limits_over(lambda count: 5 * count, refusals=1)) == {FIRST - 1}
    assert set(limits_over(lambda count: 5 * count, refusals=9)) == {1}


def test_a_cancelled_wait_gives_its_place_to_the_next():
    def cancelled():
        raise Cancelled

    connections, served = Connections(), threading.Event()
    connections.limit = 1

    def ask():
        with connections.turn(0, lambda: None):
            served.set()

    with connections.turn(0, lambda: None):
        with pytest.raises(Cancelled), connections.turn(0, cancelled):
            pass
        threading.Thread(target=ask, daemon=True).start()
        assert not served.is_set()
    assert served.wait(60)


def test_the_download_that_began_first_gets_the_next_connection():
    connections, served = Connections(), []
    connections.limit = 1

    def ask(began, waiting):
        with connections.turn(began, waiting.set):
            served.append(began)

    threads = []
    with connections.turn(0, lambda: None):
        for began in (3, 1, 2):
            waiting = threading.Event()
            threads.append(threading.Thread(target=ask, args=(began, waiting), daemon=True))
            threads[-1].start()
            assert waiting.wait(60)
    for thread in threads:
        thread.join(60)
    assert served == [1, 2, 3]
