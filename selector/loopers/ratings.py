"""`ratings`: one choice from each candidate, for the caller to compare."""

from selector.loopers.base import Answer, BaseLooper, LooperInput, Round, Run, raise_first_failure
from selector.loopers.conversation import call_for, messages_of
from selector.loopers.settings import Block, OnError
from selector.schema.section import Count


class RatingsSettings(Block):
    max_concurrent: Count | None = None
    """This is the most calls that are open at once. Without this key, all candidates are called together."""
    on_error: OnError = "skip"
    """`skip` leaves out a candidate whose call fails, and `fail` ends the job."""


class Ratings(BaseLooper[RatingsSettings]):
    name = "ratings"
    settings_model = RatingsSettings
    drops_tools = True

    def run(self, inputs: LooperInput) -> Run:
        messages, must_all_answer = messages_of(inputs), self.settings.on_error == "fail"
        calls = [call_for(inputs, "candidate", member, messages, is_final=True) for member in inputs.pool]
        replies = yield Round(calls, self.settings.max_concurrent, stop_on_error=must_all_answer)
        usable = [reply for reply in replies if reply.is_usable]
        if must_all_answer or not usable:
            raise_first_failure(replies)
        is_partial = len(usable) < len(calls)
        message = f"{len(usable)} of {len(calls)} candidates answered."
        return Answer(usable, "some_answered" if is_partial else "all_answered", message, is_partial)
