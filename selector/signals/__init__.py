"""Signals, projections and rules: how a request that names no route finds one."""
