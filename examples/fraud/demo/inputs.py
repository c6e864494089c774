"""The made-up payments and merchants. They are the same in every run, but for the date."""

import random
from datetime import UTC, datetime, timedelta
from typing import Any

from examples.fraud.scoring import BASE_RISKS

CARDS = 500
# The numbers of the payments before which something happens.
RECLASSIFIED_AT = 9_000
NEW_MERCHANTS_AT = 14_000
PAYMENTS = 21_000

_CATEGORIES = list(BASE_RISKS)
FIRST_MERCHANTS = {id: _CATEGORIES[id % 4] for id in range(40)}
RECLASSIFIED = {0: "gambling"}
NEW_MERCHANTS = {id: _CATEGORIES[id % 4] for id in range(40, 50)}


def make_payments() -> list[dict[str, Any]]:
    """One for each second, up to now. A few cards are far busier than the rest."""
    chance = random.Random(1)
    start = datetime.now(UTC).replace(microsecond=0) - timedelta(seconds=PAYMENTS)
    cards = chance.choices(range(CARDS), [1 / (50 + n) for n in range(CARDS)], k=PAYMENTS)
    first, everyone = list(FIRST_MERCHANTS), [*FIRST_MERCHANTS, *NEW_MERCHANTS]
    return [
        {
            "number": number,
            "card": f"card-{card:03}",
            "merchant": chance.choice(first if number < NEW_MERCHANTS_AT else everyone),
            "cents": chance.randrange(100, 50_000),
            "at": start + timedelta(seconds=number),
        }
        for number, card in enumerate(cards)
    ]


def merchant_history() -> list[dict[str, Any]]:
    """Each category that a merchant has had, and the first payment to which it applies."""
    changes = {0: FIRST_MERCHANTS, RECLASSIFIED_AT: RECLASSIFIED, NEW_MERCHANTS_AT: NEW_MERCHANTS}
    return [
        {"merchant": id, "category": category, "since": since}
        for since, categories in changes.items()
        for id, category in categories.items()
    ]
