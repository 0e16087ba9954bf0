"""Fetches a model's config.json from the Hugging Face Hub, or from its local cache."""

from __future__ import annotations

from huggingface_hub import constants, errors, hf_hub_download

from sdpa_bench.models.refusal import Refusal


def fetch(repository: str, revision: str | None) -> str:
    """The path of the file in the cache."""
    try:
        return str(hf_hub_download(repository, "config.json", revision=revision))
    except Exception as error:
        raise Refusal(_reason_for(error, repository, revision)) from error


def _reason_for(error: Exception, repository: str, revision: str | None) -> str:
    if isinstance(error, errors.GatedRepoError):
        return (
            f"its repository is gated; ask for access at {constants.ENDPOINT}/{repository}, "
            "and then run `hf auth login` or set HF_TOKEN"
        )
    if isinstance(error, errors.RepositoryNotFoundError):
        return "the Hub has no such repository, or it is private and needs HF_TOKEN"
    if isinstance(error, errors.RevisionNotFoundError):
        return f"its repository has no revision '{revision}'"
    if isinstance(error, errors.LocalEntryNotFoundError):
        why = "HF_HUB_OFFLINE is set" if constants.HF_HUB_OFFLINE else "the Hub did not give it"
        what = f"its revision '{revision}'" if revision else "it"
        return f"{what} is not in the cache {constants.HF_HUB_CACHE}, and {why}"
    if isinstance(error, errors.EntryNotFoundError):
        return "its repository has no config.json"
    return " ".join(str(error).split())[:300]
