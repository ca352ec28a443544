"""Pages of a session's record. They come from the stored log alone, and so need no plugin."""

import json

from tiebreak.errors import InvalidArgument
from tiebreak.results import Entry, Recorded
from tiebreak_server.modeling.problems import brief
from tiebreak_server.sessions import limits, replies
from tiebreak_server.sessions.live import View
from tiebreak_server.storage import Row, Store


def _span(page_size: int, page_token: str, total: int, start: int = 0) -> tuple[int, int, str]:
    """Return the numbers before and at the end of a page, and the next page's token."""
    if page_token and not (page_token.isdecimal() and len(page_token) < 10):
        raise InvalidArgument(f"page_token: {brief(page_token)} is not one that this call gave.")
    after = int(page_token) if page_token else max(start, 0)
    last = min(after + limits.page_length(page_size), total)
    return after, last, str(last) if last < total else ""


def observations(
    store: Store, view: View, page_size: int, page_token: str
) -> tuple[list[Recorded], str]:
    record = view.record
    after, last, token = _span(page_size, page_token, len(record.observations))
    page: list[Recorded] = []
    for row in store.arrivals(view.id, after + 1, last):
        time, probabilities = replies.timestamp(row.time), replies.loads(row.reply).probabilities
        for number in range(after + len(page) + 1, min(row.recorded, last) + 1):
            observation = record.observations[number - 1]
            page.append(
                Recorded(
                    number,
                    time,
                    record.status(number),
                    dict(observation.design),
                    dict(observation.responses),
                    dict(observation.given),
                    observation.note,
                    observation.line,
                    row.request_id or "",
                    row.revision,
                    dict(probabilities),
                )
            )
    return page, token


def entries(
    store: Store, view: View, page_size: int, page_token: str, after_revision: int
) -> tuple[list[Entry], str]:
    after, last, token = _span(page_size, page_token, view.record.entries, after_revision)
    return [_entry(row) for row in store.rows(view.id, after, last)], token


def _entry(row: Row) -> Entry:
    content, step = json.loads(row.entry), replies.loads(row.reply)
    stored = range(row.recorded - len(content.get("observations", ())) + 1, row.recorded + 1)
    return Entry(
        row.revision,
        replies.timestamp(row.time),
        content["kind"],
        content.get("numbers", list(stored)),
        content.get("text", ""),
        content.get("designs", []),
        row.request_id or "",
        step.observations,
        step.probabilities,
    )
