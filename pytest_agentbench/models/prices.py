"""What a call cost: the user's prices, else the service's own charge, else the genai-prices list."""

import threading
from typing import Any

from pytest_agentbench.core.records import Usage
from pytest_agentbench.core.sections import Prices
from pytest_agentbench.models.messages import Tokens


class Pricing:
    def __init__(self, model: str, base_url: str, prices: Prices | None) -> None:
        self.source: str | None = None  # where the last price came from
        self._model = model
        self._prices = prices
        self._lock = threading.Lock()
        # The list is asked by endpoint, then by the model's name alone; a way that fails is not tried again.
        self._ways: list[dict[str, Any]] = [{"provider_api_url": base_url}, {}]

    def usage(self, tokens: Tokens) -> Usage:
        cost = self._cost(tokens)
        return Usage(1, tokens.input, tokens.output, tokens.cache_read, cost, unpriced_calls=int(cost is None))

    def _cost(self, tokens: Tokens) -> float | None:
        if tokens.charged_usd is not None and not self._prices:
            self.source = "the service's own charge"
            return tokens.charged_usd
        if tokens.input is None or tokens.output is None:
            return None
        read = min(tokens.cache_read or 0, tokens.input)
        written = min(tokens.cache_write or 0, tokens.input - read)
        if not (prices := self._prices):
            return self._listed(tokens.input, tokens.output, read, written)
        self.source = "model.prices"
        return (
            (tokens.input - read - written) * prices.input
            + read * (prices.input if prices.cache_read is None else prices.cache_read)
            + written * (prices.input if prices.cache_write is None else prices.cache_write)
            + tokens.output * prices.output
        ) / 1e6

    def _listed(self, given: int, output: int, read: int, written: int) -> float | None:
        with self._lock:
            while self._ways:
                import genai_prices  # slow, so only once a price is needed

                usage = genai_prices.Usage(
                    input_tokens=given, output_tokens=output, cache_read_tokens=read, cache_write_tokens=written
                )
                try:
                    price = genai_prices.calc_price(usage, self._model, **self._ways[0])
                except LookupError:
                    del self._ways[0]
                    continue
                self.source = f"genai-prices {genai_prices.__version__}: {price.provider.id}/{price.model.id}"
                return float(price.total_price)
        return None
