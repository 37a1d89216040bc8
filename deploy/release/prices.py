"""Rewrites the built-in prices from the installed genai-prices and litellm. `make prices` runs it."""

import dataclasses
import datetime
import importlib
import importlib.metadata
import json
import math
import re
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

DATA = Path(__file__).parents[2] / "workers/engine/src/judge/price/data"
# The same as `PRICE_KEYS` in table.rs: a judge's call is billed for nothing else.
PRICE_KEYS = (
    "input_mtok",
    "output_mtok",
    "cache_read_mtok",
    "cache_write_mtok",
    "cache_write_1h_mtok",
    "requests_kcount",
)
PROVIDER_KEYS = (
    "id",
    "name",
    "api_pattern",
    "model_match",
    "provider_match",
    "fallback_model_providers",
)


def plain(value: Any) -> Any:
    """One of genai-prices' objects, in the form that its feed has."""
    if type(value).__name__ == "ModelPrice":
        prices = {key: vars(value).get(key) for key in PRICE_KEYS}
        return plain(prices)
    if dataclasses.is_dataclass(value):
        fields = dataclasses.fields(value)
        return plain({it.name.rstrip("_"): getattr(value, it.name) for it in fields})
    if isinstance(value, dict):
        return {key: plain(it) for key, it in value.items() if it is not None}
    if isinstance(value, list):
        return [plain(it) for it in value]
    if isinstance(value, Decimal):
        return float(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat().replace("+00:00", "Z")
    return value


def compact(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))


def model_line(model: Any) -> str:
    entry = {"id": model.id, "match": model.match, "prices": model.prices or {}}
    variants = model.price_variants or []
    tiers = [it for it in variants if list(it.when) == ["service_tier"]]
    return compact(plain(entry | {"price_variants": tiers or None}))


def provider_lines(provider: Any) -> str:
    """A line for each model, so that a change of price is a change of one line."""
    head = compact(plain({key: getattr(provider, key) for key in PROVIDER_KEYS}))
    models = ",\n".join(model_line(model) for model in provider.models)
    return f'{head[:-1]},"models":[\n{models}\n]}}'


def regional_rows(litellm: dict[str, Any]) -> Iterator[tuple[str, str, str, Any]]:
    """The provider, the model, the region and LiteLLM's entry, for each price of a region."""
    for key, row in litellm.items():
        if found := re.fullmatch(r"bedrock/([a-z-]+-\d)/([^/]+)", key):
            yield "aws", found[2], found[1], row
        elif found := re.fullmatch(r"(us-gov|eu|apac|au|jp|ca|in)\.[^/]+", key):
            yield "aws", key, found[1], row
        elif found := re.fullmatch(r"azure/(us|eu|apac)/([^/]+)", key):
            yield "azure", found[2], found[1], row


def regional_factors(providers: list[Any], litellm: dict[str, Any]) -> dict[str, Any]:
    """By provider, model and region, the multiple of the listed price that is charged there."""
    by_id = {provider.id: provider for provider in providers}
    now = datetime.datetime.now(datetime.UTC)
    factors: dict[str, dict[str, float]] = {}

    def note(provider: str, model: Any, region: str, factor: float) -> None:
        regions = factors.setdefault(f"{provider}/{model.id}", {})
        rounded = math.ceil(factor * 1000 - 1e-6) / 1000
        regions[region] = max(rounded, regions.get(region, 1.0))

    for provider, name, region, row in regional_rows(litellm):
        if model := by_id[provider].find_model(name, all_providers=providers):
            listed = plain(model.get_prices(now))
            for side in ("input", "output"):
                rate = listed.get(f"{side}_mtok")
                rate = rate["base"] if isinstance(rate, dict) else rate
                if rate and (own := row.get(f"{side}_cost_per_token")):
                    note(provider, model, region, own * 1e6 / rate)
    for key, row in litellm.items():
        for provider, field in (
            ("google", "regional_endpoint_uplift_multiplier"),
            ("openai", "regional_processing_uplift_multiplier_eu"),
        ):
            name = key.removeprefix("vertex_ai/")
            if field in row and (model := by_id[provider].find_model(name, all_providers=providers)):
                note(provider, model, "regional", row[field])
    return {key: it for key, it in sorted(factors.items()) if max(it.values()) > 1}


def main() -> None:
    providers = importlib.import_module("genai_prices.data").providers
    # Only its table is read. Importing the package would fetch another.
    package = importlib.metadata.distribution("litellm")
    table = package.locate_file("litellm/model_prices_and_context_window_backup.json")
    factors = regional_factors(providers, json.loads(table.read_text()))

    listed = ",\n".join(provider_lines(provider) for provider in providers)
    (DATA / "table.json").write_text(f"[\n{listed}\n]\n")
    regions = ",\n".join(f"{compact(key)}:{compact(it)}" for key, it in factors.items())
    (DATA / "regions.json").write_text(f"{{\n{regions}\n}}\n")
    origin = {
        "copied_at": f"{datetime.datetime.now(datetime.UTC):%Y-%m-%d}T00:00:00Z",
        "genai_prices": importlib.metadata.version("genai-prices"),
        "litellm": package.version,
    }
    (DATA / "origin.json").write_text(compact(origin) + "\n")


if __name__ == "__main__":
    main()
