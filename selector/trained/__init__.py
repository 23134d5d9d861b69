"""Trained selectors: reading an artifact, and predicting from it with numpy alone."""

from selector.trained.artifact import Artifact, ArtifactError, utilities
from selector.trained.format import MAX_ARTIFACT_BYTES, read_artifact

__all__ = ["MAX_ARTIFACT_BYTES", "Artifact", "ArtifactError", "read_artifact", "utilities"]
