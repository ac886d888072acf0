"""One call to the API server for many head pods."""

import asyncio
import queue

import pytest

from scalegate.operator.admission import delivery


def test_a_result_serves_while_it_is_renewed_and_an_error_does_not(monkeypatch):
    monkeypatch.setattr(delivery, "_RENEWED_AFTER", -1)
    answers = queue.SimpleQueue()

    def call(_):
        return 1 / answers.get(timeout=30)

    async def ask():
        shared = delivery.Shared(call)
        answers.put(0)
        with pytest.raises(ZeroDivisionError):
            await shared("team")
        answers.put(1)
        assert await asyncio.gather(shared("team"), shared("team")) == [1, 1]
        assert await shared("team") == 1  # the server has not answered the renewal
        answers.put(2)
        while await shared("team") == 1:  # noqa: ASYNC110 - there is no event to wait for
            await asyncio.sleep(0.01)
        answers.put(2)

    asyncio.run(ask())
