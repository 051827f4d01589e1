"""Monitoring rows in time order. docs/monitoring.md describes the method."""

from livepca._monitor.state import MonitorSettings, MonitorState

__all__ = ["MonitorSettings", "MonitorState"]
