"""The entries of a decision's `rejected` and `rejected_deployments`."""

from selector.analysis.reasons.table import Group, Reason

CONSTRAINTS = Group(
    "Rejected by a hard constraint",
    "A decision's `rejected` maps each candidate that was turned down to its reasons, and "
    "`rejected_deployments` does the same for deployments. A candidate has all the reasons of the "
    "first stage that it failed. Hard constraints are the first stage, and are never relaxed.",
    {
        "tools": Reason(
            "The request offers tools, and the model's card does not list `tools`.",
            "If the model can call tools, add `tools` to the `capabilities` of its card.",
            "does not support it",
        ),
        "vision": Reason(
            "The request holds an image, and the model's card does not list `vision`.",
            "If the model can read images, add `vision` to the `capabilities` of its card.",
            "does not support it",
        ),
        "audio": Reason(
            "The request holds audio, and the model's card does not list `audio`.",
            "If the model can take audio, add `audio` to the `capabilities` of its card.",
            "does not support it",
        ),
        "video": Reason(
            "The request holds video, and the model's card does not list `video`.",
            "If the model can take video, add `video` to the `capabilities` of its card.",
            "does not support it",
        ),
        "json_schema": Reason(
            "The request asks for output that follows a schema, and the model's card does not list `json_schema`.",
            "If the model can do that, add `json_schema` to the `capabilities` of its card.",
            "does not support it",
        ),
        "reasoning": Reason(
            "The request or the route needs reasoning, and the model's card does not list `reasoning`.",
            "If the model can reason, add `reasoning` to the `capabilities` of its card.",
            "does not support it",
        ),
        "capability": Reason(
            "The request's `capabilities` has a label of your own that the model's card does not list.",
            "Add the label to the card of each model that has it.",
            "lacks a capability that was asked for",
        ),
        "capabilities_unknown": Reason(
            "The card lists no capabilities, and `candidate_requirements` demands that it does.",
            "Add `capabilities` to the model's card.",
            "declares no capabilities",
        ),
        "limits_unknown": Reason(
            "The card lacks an input limit or an output limit, and `candidate_requirements` demands both.",
            "Add `context_window_size` and `max_output_tokens` to the model's card.",
            "declares no token limits",
        ),
        "output_budget_unknown": Reason(
            "The request does not limit its output, and `candidate_requirements` demands known limits.",
            "Send `max_output_tokens`.",
            "the request has no output budget",
        ),
        "context": Reason(
            "The input, with the output budget, does not fit the model's context window or its input limit.",
            "Shorten the prompt, lower `max_output_tokens`, or add a larger model to the route.",
            "its context window is too small",
        ),
        "output_limit": Reason(
            "The request's `max_output_tokens` is more than the model can write.",
            "Lower `max_output_tokens`.",
            "cannot write that many tokens",
        ),
        "api_format": Reason(
            "The model speaks another API than the request needs.",
            "Add a model with that `api_format` to the route, or call through the model's own API.",
            "speaks another wire format",
        ),
        "provider": Reason(
            "The request or a guard demands another provider.",
            "Add a deployment at that provider.",
            "is at another provider",
        ),
        "region": Reason(
            "The request, its tenant or a guard demands a region that the deployment does not declare.",
            "Set `region` on the backend, or add a deployment in that region.",
            "is not in a region that is allowed",
        ),
        "tenant": Reason(
            "The model or the deployment has a list of `tenants`, and the request's tenant is not on it.",
            "Name the tenant in the request, or add it to the list.",
            "is closed to this tenant",
        ),
        "data_class": Reason(
            "The request, its tenant or a guard names a class of data that is not in the `data_classes` of "
            "the model or the deployment.",
            "Add a model to the route that may see this class.",
            "may not see this class of data",
        ),
        "unpriced": Reason(
            "The tenant has a budget, and the model has no price to charge against it.",
            "Give the model `pricing`. A price of 0 means that it is free.",
            "has no price, and the tenant has a budget",
        ),
        "disabled": Reason(
            "The backend has `enabled: false`.",
            "Enable the backend when it should serve again.",
            "is switched off",
        ),
        "draining": Reason(
            "The replica's address is no longer in DNS, so it gets no new calls.",
            "Nothing is needed if the replica was meant to go. Otherwise check the DNS record.",
            "has left its pool, and gets no new calls",
        ),
        "excluded": Reason(
            "The request's `exclude` names it. The gateway also excludes a deployment that has no address "
            "or cannot take this call.",
            "Remove it from `exclude`, or give the backend an address.",
            "the request excludes it",
        ),
    },
)

AVAILABILITY = Group(
    "Rejected as unavailable",
    "These reasons pass by themselves, once a limit has room or a cooldown ends and a trial call succeeds.",
    {
        "rpm": Reason(
            "The deployment has had its `rpm` of requests in the last 60 seconds.",
            "Wait, raise `rpm`, or add a deployment.",
            "is at its request limit",
        ),
        "tpm": Reason(
            "The request would take the deployment over its `tpm`.",
            "Wait, lower `max_output_tokens`, raise `tpm`, or add a deployment.",
            "is at its token limit",
        ),
        "max_inflight": Reason(
            "The deployment has as many open calls as its `max_inflight` allows.",
            "Add capacity, and check that callers send a completion for every call.",
            "is full",
        ),
        "reserved": Reason(
            "The call was queued by `execute`, and the room that is left is kept for direct requests or "
            "other queues, or is being spread over the minute.",
            "Wait, because the runner asks again by itself. Raise the deployment's limits to go faster.",
            "has no room left for queued work",
        ),
        "headroom_requests": Reason(
            "The provider's rate-limit headers say that no requests are left.",
            "Wait for the provider's limit to reset, or add a deployment.",
            "reports no requests left",
        ),
        "headroom_tokens": Reason(
            "The provider's rate-limit headers say that too few tokens are left for this request.",
            "Wait for the provider's limit to reset, or add a deployment.",
            "reports too few tokens left",
        ),
        "rate_limited": Reason(
            "The deployment answered 429, and is cooling down.",
            "Declare the provider's limits as `rpm` and `tpm`, so that they are not reached.",
            "is cooling down after a 429",
        ),
        "quota_exhausted": Reason(
            "The provider said that the account has no quota or credit left.",
            "Add credit or quota at the provider.",
            "has used up its quota",
        ),
        "unauthorized": Reason(
            "The provider keeps refusing the deployment's API key.",
            "Replace the key, and check it with `selector doctor --call-deployments`.",
            "is cooling down because its key is refused",
        ),
        "model_not_found": Reason(
            "The provider keeps saying that it does not have the model.",
            "Check `provider_model_id` and the backend's address.",
            "is cooling down because it does not have the model",
        ),
        "server_error": Reason(
            "Calls to the deployment keep failing with server errors.",
            "Check the server or the provider's status.",
            "is cooling down after server errors",
        ),
        "timeout": Reason(
            "Calls to the deployment keep timing out.",
            "Check the server's load, and the caller's timeout.",
            "is cooling down after timeouts",
        ),
        "disconnected": Reason(
            "Connections to the deployment keep failing or breaking.",
            "Check the server's address and the network.",
            "is cooling down after lost connections",
        ),
        "half_open": Reason(
            "A cooldown has ended, and the one trial call has not been reported yet.",
            "Wait for the trial call, and check that its caller sends a completion.",
            "is waiting for its trial call",
        ),
        "silent": Reason(
            "Three calls are overdue, and nothing has been heard of the deployment since they were sent.",
            "Check whether the server hangs, and whether callers send completions. If calls are just long, "
            "raise `telemetry.silence_seconds`.",
            "has stopped answering",
        ),
        "unreliable": Reason(
            "Five of the deployment's last 16 calls failed, and another deployment is doing better.",
            "Check the server or the provider's status.",
            "has failed many of its recent calls",
        ),
        "refusing": Reason(
            "The deployment has turned down eight calls in a row as bad requests, while another has served one.",
            "Look for a parameter that this deployment does not accept.",
            "turns down every call as a bad request, while another serves them",
        ),
    },
)

GIVING_WAY = Group(
    "Rejected in favour of a safer candidate",
    "These reasons never cause a refusal. They apply only while another candidate can serve the request.",
    {
        "may_not_fit": Reason(
            "The prompt's size is an estimate, and another model is more certain to hold it.",
            "Send `input_tokens` to remove the doubt.",
            "may be too small, and another is more certain to fit",
        ),
        "media_unknown": Reason(
            "The model is not known to read the request's images, audio or video, and another model is.",
            "List what the model can read in the `capabilities` of its card.",
            "is not known to read the request's media, and another is",
        ),
    },
)

FLOOR_AND_SLOS = Group(
    "Rejected by the quality floor or an SLO",
    "These come from the `quality` and `slo` blocks of a `multi_factor` route.",
    {
        "slo_ttft": Reason(
            "The candidate's measured time to the first token is above `max_ttft_ms`.",
            "Add capacity or raise the ceiling. Set `probe_rate` so that a recovery is noticed early.",
            "is over the TTFT ceiling",
        ),
        "slo_tpot": Reason(
            "The candidate's measured time for each output token is above `max_tpot_ms`.",
            "Add capacity or raise the ceiling. Set `probe_rate` so that a recovery is noticed early.",
            "is over the TPOT ceiling",
        ),
        "slo_cost": Reason(
            "The candidate's price per million tokens is above `max_cost_per_1m`.",
            "Raise the ceiling if the model should be used.",
            "is over the price ceiling",
        ),
        "slo_inflight": Reason(
            "The model has more calls in flight than `slo.max_inflight`.",
            "Add capacity or raise the ceiling.",
            "is over the in-flight ceiling",
        ),
        "quality_floor": Reason(
            "The candidate's quality is below `min_score`, or is unknown.",
            "Lower `min_score`, or add the model's results to `evaluation.records`.",
            "does not clear the quality floor",
        ),
        "quality_evidence": Reason(
            "The route's index has no score for the candidate, or the score covers too little.",
            "Add the model's results to `evaluation.records`, or set `on_missing: disable_quality`.",
            "has no quality evidence",
        ),
    },
)
