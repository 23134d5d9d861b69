"""What becomes of the calls that the job runner, the gateway and a batch make."""

from selector.analysis.reasons.table import Group, Reason

ANSWERS = Group(
    "A job gave an answer",
    "A result with the status `ok` has one of these in `reason`. The result of a request with "
    "`execute` can also have the reason of the decision that chose its model.",
    {
        "fallback": Reason(
            "The first choice failed, and a later entry of the fallback chain answered.",
            "Read `calls` to see how the first choice failed.",
        ),
        "accepted": Reason("An answer passed the checks of the `confidence` looper."),
        "below_threshold": Reason(
            "No answer reached the `threshold` of the `confidence` looper. The result is `degraded`.",
            "Add a stronger model, or lower `threshold`.",
        ),
        "schema_failed": Reason(
            "No answer was valid under the JSON schema, so the last one is returned. The result is `degraded`.",
            "Describe the format in the prompt, or add a stronger model.",
        ),
        "unscored": Reason(
            "The confidence of the answer could not be measured. The result is `degraded`, or an error under `on_error: fail`.",
            "Read the `problem` in `trace.attempts`.",
        ),
        "all_answered": Reason("Every candidate of the `ratings` looper answered."),
        "some_answered": Reason(
            "Only some candidates of the `ratings` looper answered. The result is `degraded`.",
            "Read `calls` to see how the others failed.",
        ),
        "synthesized": Reason(
            "The last model of a `remom`, `fusion` or `workflows` looper wrote the answer from the earlier ones."
        ),
        "earlier_round": Reason(
            "A later round of `remom` gave nothing, so an earlier answer is returned. The result is `degraded`.",
            "Read `calls` to see how the round failed.",
        ),
        "quorum_fallback": Reason(
            "Too few models of a `fusion` panel answered, so `quorum_fallback_target` answered alone. The result is `degraded`.",
            "Read `calls`, or lower `min_successful_responses`.",
        ),
        "fallback_plan": Reason(
            "The planner's plan could not be used, so one step took its place. The result is `degraded`.",
            "Use a stronger model as `planner.model`.",
        ),
        "worker_answer": Reason(
            "The final call of a workflow failed, so the last step's answer is returned. The result is `degraded`.",
            "Read `calls` to see how the final call failed.",
        ),
        "tool_calls": Reason(
            "A model in a workflow called a tool, and the workflow is paused.",
            "Send the conversation again, with that assistant message and a `tool` message for each call.",
        ),
    },
)

JOB_ERRORS = Group(
    "A job failed",
    "A result with the status `error` has one of these in `reason`. The result of a request with "
    "`execute` can also have the reason of a refusal, or the way in which its last call failed.",
    {
        "call_failed": Reason(
            "A call that the looper needed failed.",
            "Read the `status` and `problem` of each entry in `calls`.",
        ),
        "context_window": Reason(
            "A call that the looper needed does not fit the model's context window.",
            "Shorten the prompt, lower `max_completion_tokens`, or use a larger model.",
        ),
        "call_limit": Reason(
            "The job reached its limit on calls.",
            "Raise `global.integrations.looper.max_calls`, or plan fewer calls.",
        ),
        "token_limit": Reason(
            "The job reached its limit on tokens.", "Raise `global.integrations.looper.max_total_tokens`."
        ),
        "job_timeout": Reason(
            "The job ran out of time.",
            "Raise `global.integrations.looper.job_timeout_seconds`, or add capacity.",
        ),
        "deadline_exceeded": Reason(
            "No deployment had capacity for the call before the request's deadline.",
            "Raise `deadline_ms`, or raise the limits that the call waited for.",
        ),
        "no_address": Reason(
            "The runner or the gateway knows no address for the deployment.",
            "Give the backend a `base_url`, and give every process the same policy.",
        ),
        "result_too_large": Reason(
            "The answer has more than 900,000 bytes. The calls were made and paid for.",
            "Ask for a shorter answer, or put fewer inputs in an embeddings call.",
        ),
        "state_too_large": Reason(
            "The paused workflow has more than 900,000 bytes.",
            "Lower `max_completion_tokens` or `max_steps`.",
        ),
        "policy_changed": Reason(
            "The runner's policy does not allow the calls that the worker planned.",
            "Give the workers and the runners the same policy, and ask again.",
        ),
        "invalid_schema": Reason(
            "The JSON schema in the request's `response_format` cannot be used. No call was made.",
            "Mend or simplify the schema, as `message` says.",
        ),
        "no_quorum": Reason(
            "Fewer models of a `fusion` panel answered than `min_successful_responses`.",
            "Lower `min_successful_responses`, or set `quorum_failure_policy: fallback`.",
        ),
        "invalid_plan": Reason(
            "The planner of a workflow wrote a plan that breaks a rule.",
            "Use a stronger model as `planner.model`, or set `on_error: skip`.",
        ),
        "tool_results_missing": Reason(
            "The request resumes a workflow, but lacks a tool call or its result.",
            "Send the assistant's message with all its tool calls, and a `tool` message for each.",
        ),
        "pause_expired": Reason(
            "No paused workflow waits for this tool result. It is too old, or belongs to another route or tenant.",
            "Start again, or raise `global.integrations.looper.flow.state.ttl_seconds`.",
        ),
        "state_unreadable": Reason(
            "The paused workflow was stored in a form that this runner cannot read.",
            "Upgrade the runners, or start the conversation again.",
        ),
        "model_unavailable": Reason(
            "A model in the workflow's plan can no longer serve the request.",
            "Start the conversation again, so that a new plan is made.",
        ),
        "internal_error": Reason(
            "The runner met a fault of its own.",
            "Ask again, and report the fault with the lines from the runner's log.",
        ),
    },
)

STATUSES = Group(
    "How a call ended",
    "These are the values of `status` in a completion and in a result's `calls`. They are also the "
    "error's code when the gateway or the runner has no fallback left.",
    {
        "ok": Reason("The call succeeded."),
        "client_error": Reason(
            "The provider turned the request down as wrong. No fallback is tried.",
            "Mend the request, as the provider's own error says.",
        ),
        "cancelled": Reason(
            "The call was given up before it ended. This does not count against the deployment."
        ),
        "rate_limited": Reason(
            "The provider said that a rate limit was reached.",
            "Declare the provider's limits as `rpm` and `tpm`.",
        ),
        "quota_exhausted": Reason(
            "The provider said that the account has no quota or credit left.",
            "Add credit or quota at the provider.",
        ),
        "unauthorized": Reason("The provider refused the deployment's API key.", "Replace the key."),
        "model_not_found": Reason(
            "The provider does not have the model.", "Check `provider_model_id` and the backend's address."
        ),
        "server_error": Reason("The provider failed.", "Try again, and add a fallback to the route."),
        "timeout": Reason(
            "The provider did not answer in time.", "Raise the timeout, or add a fallback to the route."
        ),
        "disconnected": Reason("The connection failed or broke.", "Check the server and the network."),
    },
)

PROBLEMS = Group(
    "What went wrong with a call",
    "A `problem` says more exactly than a status why a call gave no usable answer. It appears in a "
    "result's `calls` and `trace`, and as the error's code when no fallback is left.",
    {
        "unreachable": Reason(
            "No connection to the deployment could be made.",
            "Check the backend's address, and that the server is up.",
        ),
        "redirected": Reason(
            "The server answered with a redirect, which is never followed.",
            "Put the final address in `base_url`.",
        ),
        "not_sendable": Reason(
            "The HTTP request could not be sent as it is.",
            "Check the backend's address and headers for characters that HTTP does not allow.",
        ),
        "bad_reply": Reason(
            "The reply is not what the API should return.",
            "Check that `base_url` leads to the API, and that `api_format` is right.",
        ),
        "too_large": Reason(
            "The reply is larger than the limit.",
            "Ask for a shorter answer. For a looper, raise `max_response_bytes_mb`.",
        ),
        "empty": Reason(
            "The reply has no text and no tool call.",
            "Raise the output budget, because a model that reasons can use all of it before it answers.",
        ),
        "error_event": Reason(
            "The provider sent an error inside its stream.", "Read the provider's event, and try again."
        ),
        "cut_short": Reason(
            "The stream ended before the reply was complete.",
            "Try again, and check the server and any proxy in between.",
        ),
        "api_not_served": Reason(
            "The server does not offer the Responses API or the embeddings API.",
            "Send such calls to a route whose servers offer that API.",
        ),
        "unknown_replica": Reason(
            "The worker chose a replica that this process does not find in DNS.",
            "This passes once the pool has settled. If it does not, give all processes the same DNS.",
        ),
        "round_timeout": Reason(
            "The looper's round ended before this call did.", "Raise `round_timeout_seconds`."
        ),
        "not_needed": Reason("The call was cancelled, because its round already had enough answers."),
        "no_logprobs": Reason(
            "The reply has no token probabilities, which the `confidence` looper needs.",
            "Use a server that returns logprobs, or another `confidence_method`.",
        ),
        "unreadable_grade": Reason(
            "The model's grade of its own answer could not be read.",
            "Use a stronger model, or another `confidence_method`.",
        ),
        "schema_check_unfinished": Reason(
            "Checking the answer against the JSON schema took too many steps.", "Simplify the schema."
        ),
    },
)

GATEWAY = Group(
    "Errors of the gateway",
    "The gateway puts a code in `error.code` of its reply. It is one of these, the reason of a "
    "refusal, the reason of a failed job, or the way in which the last call failed.",
    {
        "invalid_api_key": Reason(
            "The API key or the HTTP token is missing or unknown (401).",
            "Send a tenant's key. For `/metrics`, send the value of `SELECTOR_HTTP_TOKEN`.",
        ),
        "origin_not_allowed": Reason(
            "A browser called a gateway that has no keys (403).",
            "Give the tenants keys, or start the gateway with `--allow-anonymous`.",
        ),
        "unknown_url": Reason(
            "The gateway does not serve this path (404).",
            "Check the SDK's base URL. It ends in `/v1` for OpenAI's SDK, and not for Anthropic's.",
        ),
        "method_not_allowed": Reason("The path takes only POST (405).", "Use POST."),
        "not_json": Reason("The body is not a JSON object in UTF-8 (400).", "Mend the body."),
        "invalid_request": Reason(
            "The provider turned the request down, and gave no error that could be passed on (400).",
            "Check the body against the provider's API.",
        ),
        "context_length_exceeded": Reason(
            "No model can serve the call, and at least one is ruled out only by its length (400).",
            "Shorten the prompt, lower `max_tokens`, or add a larger model to the route.",
        ),
        "request_timeout": Reason(
            "The body did not arrive in time (408).",
            "Send the body without pauses, or raise `--idle-timeout`.",
        ),
        "too_large": Reason(
            "The body has too many bytes or JSON values (413).", "Send less, or raise `--max-body-mb`."
        ),
        "compressed_body": Reason("The body has a `Content-Encoding` (415).", "Send the body uncompressed."),
        "too_many_calls": Reason(
            "The gateway has too many open calls, or is receiving too many large bodies (503).",
            "Try again, raise `--max-calls`, or run more gateways.",
        ),
        "stopping": Reason(
            "The gateway is shutting down (503).", "Try again, so that another gateway takes the call."
        ),
        "job_timeout": Reason(
            "The route's looper gave no result in time (504).",
            "Raise `--reply-timeout`, and check the job runner.",
        ),
        "internal_error": Reason(
            "The gateway met a fault of its own (500).",
            "Try again, and report the fault with the lines from the gateway's log.",
        ),
    },
)

BATCH = Group(
    "Errors of a batch",
    "A failed line of `selector batch` has a code in `error.code`. It is one of these, the reason "
    "of a refusal, or the reason of a failed job. After you mend the cause, run the same command "
    "again.",
    {
        "invalid_json": Reason(
            "The line is not one whole JSON object in UTF-8.",
            "Put each call on one line, and save the file as UTF-8.",
        ),
        "invalid_custom_id": Reason(
            "The `custom_id` is missing, or is not a string of 1 to 512 characters.", "Give the line an id."
        ),
        "duplicate_custom_id": Reason(
            "An earlier line has the same `custom_id`.", "Give each line an id of its own."
        ),
        "invalid_url": Reason(
            "The `url` is not one of the APIs that a batch can call.",
            "Use `/v1/chat/completions`, `/v1/responses`, `/v1/embeddings` or `/v1/messages`.",
        ),
        "invalid_method": Reason("The `method` is not POST.", "Use POST."),
        "invalid_body": Reason(
            "The `body` is not a JSON object, is nested too deeply, or has a `model` that is not a name.",
            "Mend the body, as `message` says.",
        ),
        "invalid_field": Reason(
            "A field of the `body`, such as `messages`, has a wrong type or value.",
            "Mend the field that `message` names, in the line that `error.line` gives.",
        ),
        "too_large": Reason(
            "The body has more than 798,000 bytes, or the requests topic refused the record.",
            "Shorten the body, or raise the topic's `max.message.bytes`.",
        ),
        "no_result": Reason(
            "No result had come an hour after the line's deadline.",
            "Check that a job runner is up, and that the topics keep their records for long enough.",
        ),
        "not_executed": Reason(
            "The worker chose a model and made no call, because it is too old to know `execute`.",
            "Upgrade the workers.",
        ),
    },
)
