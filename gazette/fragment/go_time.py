"""Formats a time in UTC by one of Go's layouts, which spell out 2006-01-02 15:04:05."""

import re
from datetime import datetime

# Not the calendar module's, which follow the locale.
MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")

_TOKEN = re.compile(
    r"January|Jan(?![a-z])|Monday|Mon(?![a-z])|MST|PM|pm|002|0[1-6]|15|2006|_2(?!006)|__2|[1-5]"
    r"|[-Z]07(?:0000|:00:00|00|:00)?|[.,](?:0+|9+)(?![0-9])"
)


def format_time(time: datetime, layout: str) -> str:
    month, weekday = MONTHS[time.month - 1], WEEKDAYS[time.weekday()]
    day_of_year = time.timetuple().tm_yday
    texts = {
        "January": month,
        "Jan": month[:3],
        "Monday": weekday,
        "Mon": weekday[:3],
        "MST": "UTC",
        "PM": "AM" if time.hour < 12 else "PM",
        "pm": "am" if time.hour < 12 else "pm",
        "2006": f"{time.year:04}",
        "06": f"{time.year % 100:02}",
        "002": f"{day_of_year:03}",
        "__2": f"{day_of_year:3}",
        "_2": f"{time.day:2}",
        "15": f"{time.hour:02}",
    }
    numbers = (time.month, time.day, time.hour % 12 or 12, time.minute, time.second)
    for digit, number in enumerate(numbers, 1):
        texts[f"{digit}"], texts[f"0{digit}"] = f"{number}", f"{number:02}"

    def replace(match: re.Match[str]) -> str:
        token = match[0]
        if token in texts:
            return texts[token]
        if token[0] == "Z":
            return "Z"
        if token[0] == "-":
            return "+" + token[1:].replace("7", "0")
        fraction = f"{token[0]}{time.microsecond:06}000"[: len(token)]
        return fraction if token[1] == "0" else fraction.rstrip("0").rstrip(".,")

    return _TOKEN.sub(replace, layout)
