"""The base class of immutable, serializable records."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """A pydantic model whose fields cannot be reassigned."""

    model_config = ConfigDict(frozen=True)
