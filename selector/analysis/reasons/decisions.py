"""The `reason` of a decision, and the reasons in its reports."""

from selector.analysis.reasons.table import Group, Reason

SELECTED = Group(
    "A model was chosen",
    "A decision with the status `selected` has one of these in `reason` when the route worked as it was written.",
    {
        "declared_order": Reason(
            "The `static` algorithm took the first candidate in `modelRefs` that could serve the request."
        ),
        "domain_score": Reason(
            "The `static` algorithm took the candidate with the highest of the `model_scores` of the domain"
            " that has the route's name."
        ),
        "weighted_draw": Reason(
            "The `shuffle` algorithm drew a deployment at random, in proportion to the weights."
        ),
        "lowest_latency": Reason(
            "The `latency_aware` algorithm took the candidate with the lowest measured latency."
        ),
        "weighted_score": Reason(
            "The `multi_factor` algorithm took the candidate with the highest weighted score."
        ),
        "lexicographic": Reason(
            "The `multi_factor` algorithm applied its priorities in order, and took the first candidate that was left."
        ),
        "likely_in_time": Reason(
            "The `adaptive` algorithm took the best value among the candidates that are likely to meet its latency target."
        ),
        "predicted_best": Reason(
            "A trained selector (`knn`, `kmeans`, `svm` or `mlp`) expects this model to do best on the prompt."
        ),
        "most_similar": Reason(
            "The `router_dc` algorithm found this model's description to be the most like the prompt."
        ),
        "highest_value": Reason(
            "The `automix` algorithm found this model to give the most quality for its price."
        ),
        "highest_score": Reason("The `hybrid` algorithm gave this model the highest blended score."),
        "highest_quality": Reason(
            "The `gmtrouter` algorithm took the model with the best quality evidence, because it has too "
            "few ratings from this user or personalization is off."
        ),
        "user_preference": Reason(
            "The `gmtrouter` algorithm took the model that suits this user's ratings best."
        ),
        "helper_choice": Reason("The helper model of the `prompt` algorithm named this candidate."),
        "adapted": Reason(
            "Adaptation overruled the algorithm, because of the outcomes that callers have reported."
        ),
        "session_hold": Reason(
            "Session protection kept the model that already serves this session, although another ranked first."
        ),
        "pinned": Reason("The request named this model in `model`, so no other model was considered."),
        "route_action": Reason("The route's `action` names this model, so nothing was ranked."),
        "fast_response": Reason(
            "The route answers with the fixed text in the decision's `response`, and no model is to be "
            "called. For an embeddings call, the gateway returns the text as a 400 error."
        ),
    },
)

NOT_ON_MERIT = Group(
    "A model was chosen without winning a comparison",
    "These decisions also have the status `selected`, and the caller should make the call. The "
    "reason says that the model did not win an ordinary comparison.",
    {
        "only_candidate": Reason(
            "Only one candidate could serve the request, so nothing was compared.",
            "If you expected more candidates, read `rejected`.",
        ),
        "tie": Reason(
            "All candidates had the same score, so the first was taken.",
            "Give the models the prices or quality scores that the algorithm compares.",
        ),
        "probe": Reason(
            "The request goes to a candidate that did not rank first, so that the worker can measure it.",
            "Lower the route's `probe_rate` if you want fewer probes.",
        ),
        "no_latency_data": Reason(
            "The `latency_aware` algorithm has no measurements, so it took the first candidate.",
            "Send a completion with `ttft_ms` or `tpot_ms` after each call.",
        ),
        "unmeasured": Reason(
            "The `adaptive` algorithm has not measured this deployment yet, and no other is a safer choice.",
            "This passes after the first calls. If it does not, check that completions arrive and have `ttft_ms`. "
            "The gateway measures that only for streamed calls, so send some with `stream: true`.",
        ),
        "least_risk": Reason(
            "The `adaptive` algorithm expects every candidate to risk missing the latency target, and took "
            "the one with the best chance.",
            "Add capacity, or raise `ttft_target_ms`.",
        ),
        "default_model": Reason(
            "No route chose a model, so `providers.defaults.model` was taken.",
            "If a route should have matched, read the decision's `signals`.",
        ),
        "next_in_order": Reason(
            "No candidate of the route's lowest `order` could serve, so one of a later order was taken.",
            "Read `rejected` to see why the preferred candidates could not serve.",
        ),
        "context_fallback": Reason(
            "The request is too long for the route's first choice, so one of its `context_fallbacks` was taken.",
            "Shorten the prompt if you want the first choice.",
        ),
        "fallback_cheapest": Reason(
            "No candidate met the quality floor and the SLOs, so the cheapest was taken. The decision is `degraded`.",
            "Loosen `slo` or `quality.min_score`, or set `on_no_candidates: fail` to have such requests refused.",
        ),
        "fallback_first": Reason(
            "No candidate met the quality floor and the SLOs, so the first was taken. The decision is `degraded`.",
            "Loosen `slo` or `quality.min_score`, or set `on_no_candidates: fail` to have such requests refused.",
        ),
        "last_resort": Reason(
            "Every deployment is failing, full or throttled, so one that is not throttled was taken anyway."
            " The decision is `degraded`.",
            "Read `rejected_deployments` and mend the cause, or set `on_unavailable: fail` to have such requests refused.",
        ),
        "selector_unavailable": Reason(
            "The algorithm lacks something that it needs, such as a trained artifact, the encoder, a job "
            "runner or the prompt's text. It took the first candidate.",
            "Read the decision's `message`, and the warnings of `selector config validate`.",
        ),
        "selector_timeout": Reason(
            "The helper model or the encoder did not answer in time, so the first candidate was taken.",
            "Raise the request's `deadline_ms` or the helper's `timeout_seconds`.",
        ),
        "selector_invocation_failed": Reason(
            "The call to the helper model or the encoder failed, so the first candidate was taken.",
            "Check the helper's address and key with `selector doctor`, and read the runner's log.",
        ),
        "selector_invalid_output": Reason(
            "The helper model's reply did not have the form that was asked for, so the first candidate was taken.",
            "Use a helper model that can write JSON reliably.",
        ),
        "selector_undeclared_candidate": Reason(
            "The helper or the trained artifact favours no model that can serve this request, so the first candidate was taken.",
            "Read `rejected`. For a helper, also check that its `instructions` name only the route's models.",
        ),
        "below_min_similarity": Reason(
            "No model's description is similar enough to the prompt for `router_dc`, so the first candidate was taken.",
            "Improve the `description` of the model cards, or lower `min_similarity`.",
        ),
    },
)

RUNNING = Group(
    "A result will follow",
    "A decision with the status `running` names no model to call. The job runner makes the calls.",
    {
        "job_started": Reason(
            "The route runs a looper, and its job has been accepted.",
            "Wait for the result on the results topic or on your reply topic.",
        ),
        "queued": Reason(
            "The request has `execute: true`, and its call will be made when there is capacity.",
            "Wait for the result on the results topic or on your reply topic.",
        ),
    },
)

UNAVAILABLE = Group(
    "No model can serve the request",
    "A decision with the status `unavailable` refuses a request that is well formed. If you ask again, use a new `request_id`.",
    {
        "no_route": Reason(
            "No route matches the request, and the policy has no default model.",
            "Add a route without rules, or set `providers.defaults.model`.",
        ),
        "no_eligible_candidates": Reason(
            "Every candidate of the route breaks a hard constraint of the request, its tenant or a guard.",
            "Read `rejected`. Then add a model that meets the constraint, or change the request.",
        ),
        "minimum_candidates": Reason(
            "Fewer candidates can serve the request than the route's `minimum_candidates` demands.",
            "Read `rejected`. Then add models to the route, or lower `minimum_candidates`.",
        ),
        "throttled": Reason(
            "Every deployment that could serve the request is at a rate limit or out of quota.",
            "Ask again after `retry_after_ms`. If the request alone is larger than a deployment's `tpm`, "
            "shorten it or raise that limit.",
        ),
        "full": Reason(
            "Every deployment that is not throttled is at its `max_inflight`, and the route takes no last resort.",
            "Ask again after `retry_after_ms`, or add capacity. Check that callers send completions, "
            "because an unreported call holds its place.",
        ),
        "unhealthy": Reason(
            "Every deployment is failing, full or throttled, and no last resort is allowed.",
            "Read `rejected_deployments`, and check the deployments with `selector doctor --call-deployments`.",
        ),
        "no_candidates": Reason(
            "No candidate meets the quality floor and the SLOs, and `on_no_candidates` is `fail`.",
            "Loosen `slo` or `quality.min_score`, or set `on_no_candidates` to `cheapest` or `first`.",
        ),
        "guard_refused": Reason(
            "A guard with `refuse: true` matched the request, or could not be evaluated.",
            "Read the decision's `guards`. If the guard is in `matched_as_unknown`, send the prompt's text,"
            " and check that a job runner is up.",
        ),
        "unknown_signal": Reason(
            "A route's rules need a signal that could not be computed, and they have `on_unknown: fail_request`.",
            "Read `unknown_signals`. Send the prompt or the signal's result, or install the model that "
            "`selector config validate` names.",
        ),
        "session_owner_excluded": Reason(
            "The request continues a tool loop or a provider's stored state, and the model that holds it cannot serve now.",
            "Ask again after `retry_after_ms` if it is given. Otherwise start the conversation afresh.",
        ),
        "tenant_route": Reason(
            "The route or the model that was asked for is not among the tenant's `routes`, or none of those matches.",
            "Ask for one of the tenant's routes, or add the route to the tenant.",
        ),
        "tenant_rpm": Reason(
            "The tenant has used up its requests for this minute.",
            "Ask again after `retry_after_ms`, or raise the tenant's `rpm`.",
        ),
        "tenant_tpm": Reason(
            "The request would take the tenant over its tokens for this minute.",
            "Ask again after `retry_after_ms`. If that field is absent, the request alone is larger than "
            "the tenant's `tpm`, so shorten it or raise the limit.",
        ),
        "tenant_budget": Reason(
            "The call would take the tenant over its budget. The budget is checked against the model that was "
            "chosen, and a cheaper one is not tried in its place.",
            "If some budget is left, name a cheaper `model` or route, `exclude` the costly model, or lower "
            "`max_output_tokens`. Otherwise ask again after `retry_after_ms`, or raise the tenant's `budget`.",
        ),
        "too_many_tenants": Reason(
            "The worker already counts as many tenants as it can hold, and this new one has limits.",
            "Name fewer tenants. For example, name the team and not each user.",
        ),
        "no_runner": Reason(
            "The request needs a job runner, and none is up.",
            "Start `selector jobs`, or start the worker without `--no-jobs`.",
        ),
        "no_endpoint": Reason(
            "The route runs a looper, and the policy gives no address to call.",
            "Give each backend a `base_url`, or set `global.integrations.looper.endpoint`.",
        ),
        "required_model_excluded": Reason(
            "A model that the looper needs, such as its judge or planner, cannot serve this request.",
            "Ask again after `retry_after_ms` if it is given. Otherwise name a model that meets the request's constraints.",
        ),
        "no_models_bound": Reason(
            "The route has no models.",
            "Add `modelRefs` to the route, or give its recipe models with `selector config bind`.",
        ),
        "algorithm_unavailable": Reason(
            "The route names an algorithm that has been retired.",
            "Change `algorithm.type`. The `hybrid` algorithm learns from feedback.",
        ),
    },
)

INVALID = Group(
    "The request is wrong",
    "A decision with the status `invalid` means that the same request would be refused again. You "
    "may mend the request and reuse its id.",
    {
        "invalid_field": Reason(
            "A field has a wrong type or value, or its name looks like a misspelling of a constraint.",
            "Mend the field that `message` names.",
        ),
        "wrong_type": Reason(
            "The event is not a JSON object, or its `type` does not belong on this topic.",
            "Send requests to the requests topic, and reports to the completions topic.",
        ),
        "too_large": Reason(
            "The event has more than 1 MiB or more than 65,536 JSON values.",
            "Send `input_tokens` in place of the prompt, or use the gateway.",
        ),
        "unknown_route": Reason(
            "The policy has no route with the name in `route`.",
            "Use one of the names that `selector config validate` lists.",
        ),
        "unknown_model": Reason(
            "The name in `model` is not a model, an entrypoint or one of a route's `model_names`.",
            "Use `auto` or a name from the policy.",
        ),
        "reply_topic_not_allowed": Reason(
            "The topic in `reply_to` is not one that the worker may write to.",
            "Use a topic that matches the worker's `--reply-topics`.",
        ),
        "invalid_embedding": Reason(
            "The request's `embedding` is not a list of numbers of the length that the route needs.",
            "Use the route's own encoder, or leave `embedding` out and send the prompt.",
        ),
        "no_prompt": Reason(
            "A call is to be made for this request, but it has no text.", "Add `messages` or `prompt`."
        ),
        "looper_refused": Reason(
            "The route's looper cannot take this request. It speaks only chat completions, and it may "
            "refuse a schema or a constraint that its verifier breaks.",
            "Read `message`, and change the request or use another route.",
        ),
        "job_too_large": Reason(
            "The request needs a job, and it is too large for one.", "Keep the request under 800,000 bytes."
        ),
        "duplicate_request": Reason(
            "This id was answered before, and that decision can no longer be found.",
            "Ask again with a new `request_id`.",
        ),
    },
)

FAILED = Group(
    "The request expired or the worker failed",
    "The first of these comes with the status `expired`, and the others with `error`.",
    {
        "deadline_exceeded": Reason(
            "The request was older than its `deadline_ms` when the worker read it.",
            "Check the workers' lag and the machines' clocks. Add workers, or raise `deadline_ms`.",
        ),
        "internal_error": Reason(
            "The worker met a fault of its own while it handled this request.",
            "Ask again with a new id, and report the fault with the lines from the worker's log.",
        ),
        "crashed_worker": Reason(
            "Several workers in a row died while they handled this record, so it was set aside.",
            "Do not send the same request again. Find the record through its dead letter, and report the fault.",
        ),
    },
)

DEPLOYMENT = Group(
    "Why this deployment",
    "A decision's `deployment_reason` says how the deployment was chosen among those of the chosen model.",
    {
        "only_one": Reason("Only one deployment of the model could serve the request."),
        "priority": Reason("It is the only one with the highest `priority`."),
        "affinity": Reason(
            "It recently served the request's `prefix_key` or `session_id`, so its cache is probably warm."
        ),
        "hash": Reason(
            "No deployment is known to be warm for the request's key, so a hash of the key chose this one."
        ),
        "weight": Reason("It was drawn at random, in proportion to the deployments' weights."),
        "least_busy": Reason("It has the fewest calls in flight for its weight."),
        "latency": Reason("It is clearly the quickest of the least busy deployments."),
        "predicted": Reason("The route's algorithm forecast the best outcome for it."),
        "prefix_cache": Reason(
            "It is expected to hold much more of the prompt in its cache than another deployment does."
        ),
        "probe": Reason("It was chosen so that the worker can measure it."),
    },
)

PROTECTION = Group(
    "Session protection",
    "A decision's `protection.reason` says why a session stayed with its owner or left it. The "
    "owner is the candidate that served the session last.",
    {
        "no_owner": Reason(
            "The worker knows no owner for this session, so the ranking decides.",
            "If this is not the session's first turn, use `session_id` as the record's key, so that every "
            "turn reaches one worker.",
        ),
        "tool_loop": Reason(
            "The request continues a tool loop, so it must stay with the owner. It is refused if the owner cannot serve."
        ),
        "nonportable": Reason(
            "The request depends on state that one deployment holds, so it must stay there. It is refused "
            "if that deployment cannot serve."
        ),
        "owner_excluded": Reason(
            "The owner cannot serve this request, so the ranking decides.", "Read `rejected` to see why."
        ),
        "owner_ranked_first": Reason("The owner ranked first anyway."),
        "no_conversation_id": Reason(
            "The scope is `conversation` and the request names none, so the ranking decides.",
            "Send `conversation_id`, or set `protection.scope: session`.",
        ),
        "owner_failing": Reason("The owner has failed twice in this session, so the session moves."),
        "idle": Reason("The session was idle for longer than `idle_timeout_seconds`, so it moves."),
        "session_scope": Reason("The scope is `session`, so the owner is kept for as long as it can serve."),
        "route_changed": Reason(
            "The request took another route than the last turn did, so the session moves."
        ),
        "min_turns": Reason(
            "The owner has served fewer turns than `min_turns_before_switch`, so it is kept."
        ),
        "clear_lead": Reason(
            "Another candidate leads by more than a switch would cost, so the session moves.",
            "Raise `switch_margin` to make switches rarer.",
        ),
        "lead_too_small": Reason(
            "Another candidate ranked first, but by too little to be worth a switch.",
            "Lower `switch_margin` or `stability_weight` to make switches easier.",
        ),
    },
)

ADAPTATION = Group(
    "Adaptation",
    "A decision's `adaptation.reason` says why adaptation proposed the candidate that it did.",
    {
        "untried": Reason("The route has never used the proposed model, so it is tried first."),
        "higher_score": Reason(
            "The proposed model's outcomes give it a clear lead over the algorithm's choice."
        ),
        "base_best": Reason("The algorithm's choice also has the best score by outcomes."),
        "lead_too_small": Reason(
            "Another model has the best score by outcomes, but its lead is within the margin."
        ),
    },
)

TRACE = Group(
    "Lexicographic priorities",
    "In a decision's `selection_trace`, each stage has a `reason`, and each candidate that it "
    "removed has an `elimination_reason`.",
    {
        "tolerance_band": Reason("The stage kept the candidates that are within `tolerance` of the best."),
        "incomplete_latency_coverage": Reason(
            "The latency stage was skipped, because some candidate has not been measured.",
            "Send completions, and set `probe_rate` so that every candidate gets calls.",
        ),
        "no_available_values": Reason(
            "The stage was skipped, because its factor is not known for the candidates.",
            "Give the models the prices or the quality evidence that the factor needs.",
        ),
        "outside_tolerance": Reason("The candidate is further from the best than `tolerance` allows."),
        "missing_measurement": Reason(
            "The factor is known for other candidates and not for this one.",
            "Give this model its price or its quality evidence.",
        ),
    },
)
