"""Completions from the telemetry that gateways already emit."""
