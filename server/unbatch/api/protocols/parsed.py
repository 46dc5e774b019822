"""Requests as the quick way reads them: a list for each of their parts, and no object for any one request.

They can then be joined into one request, which costs the engine no more than a lone caller's, or taken apart.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any, TypeAlias

import msgspec

from unbatch.api.http.exchange import SMALL_BYTES
from unbatch.api.http.messages import HttpRequest
from unbatch.api.protocols.options import TIMEOUT, URGENCIES
from unbatch.models.request import Layout, Request, Values
from unbatch.models.validation import check_count

Parameters: TypeAlias = dict[str, Any] | None


class ParsedRequests(msgspec.Struct, gc=False):
    """Each list has an item for every request."""

    make_request: Callable[[HttpRequest, dict[str, Values], Layout, Parameters, str | None], Request]
    https: Sequence[HttpRequest]
    inputs: dict[str, list[Any]]
    layouts: Sequence[Layout]
    parameters: Sequence[Parameters]
    options: Sequence[Any]
    body_ids: Sequence[str | None]
    messages: object = None  # what they were read from, so that it is freed with them and not before

    def __iter__(self) -> Iterator[tuple[Request, Any]]:
        """Like `apart`, but it raises for a bad parameter."""
        return iter(self.apart(None))

    def apart(self, instead: Callable[[HttpRequest], Any] | None) -> list[Any]:
        """Each request with its reply's options, or `instead(http)` for a bad parameter. Call it once."""
        decoded, make_request = [], self.make_request
        all_inputs = by_request(self.inputs, len(self.https))
        for http, inputs, layout, parameters, body_id, options in zip(
            self.https, all_inputs, self.layouts, self.parameters, self.body_ids, self.options, strict=True
        ):
            try:
                decoded.append((make_request(http, inputs, layout, parameters, body_id), options))
            except Exception:
                if not instead:
                    raise
                decoded.append(instead(http))
        return decoded

    def join(self) -> "Joined | None":
        """None unless they are all valid, and differ only in values, ids and urgency."""
        count, one = len(self.https), self.layouts[0]
        if one.nbytes > SMALL_BYTES:  # its answer needs a share of the budget
            return None
        if not self.layouts.count(one) == count == self.options.count(self.options[0]):
            return None
        try:
            parameters = _shared(self.parameters) if any(self.parameters) else {}
            if parameters is None or not (http := _most_urgent(self.https, bool(parameters))):
                return None
            inputs: dict[str, Values] = {}
            for name, column in self.inputs.items():
                is_text = type(column[0]) is tuple
                inputs[name] = tuple(chain.from_iterable(column)) if is_text else b"".join(column)
            rows, nbytes = count * one.rows, count * one.nbytes
            layout = Layout(rows, False, one.sizes, one.key, one.extent, one.length, nbytes)
            return Joined(self.make_request(http, inputs, layout, parameters, None), self)
        except Exception:  # `apart` finds whose fault it is
            return None


class Joined(msgspec.Struct, gc=False):
    request: Request  # with everyone's rows end to end, and the shortest timeout
    members: ParsedRequests


def by_request(columns: dict[str, list[Values]], count: int) -> list[dict[str, Values]]:
    inputs: list[dict[str, Values]] = [{} for _ in range(count)]
    for name, column in columns.items():
        for own, values in zip(inputs, column, strict=True):
            own[name] = values
    return inputs


def _shared(parameters: Sequence[Parameters]) -> Parameters:
    """What all the bodies give, with the least of each urgency. None if they differ in anything else."""
    given, shared = list(filter(None, parameters)), {}
    for name in set(chain.from_iterable(given)):
        values = [own[name] for own in given if name in own]
        if name in URGENCIES and set(map(type, values)) == {int} and (least := min(values)) > 0:
            check_count(name, max(values))
            shared[name] = least
        elif len(values) == len(parameters) and len(set(map(repr, values))) == 1:  # == takes 1 for true
            shared[name] = values[0]
        else:
            return None
    return shared


def _most_urgent(https: Sequence[HttpRequest], has_parameters: bool) -> HttpRequest | None:
    """The one whose URL and headers can stand for all. A query might contradict some of the bodies."""
    if not [http for http in https if http.query or TIMEOUT in http.headers]:
        return https[0]
    query = https[0].query
    if (query and has_parameters) or any(http.query != query for http in https):
        return None
    timed = [http for http in https if TIMEOUT in http.headers]
    return min(timed, key=lambda http: http.header_number(TIMEOUT) or 0, default=https[0])
