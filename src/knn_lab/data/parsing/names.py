"""What a column's name says about its content."""

import re

MEASURE_WORDS = re.compile(
    r"\b(x\d?|t|year|yr|month|week|day|hour|minute|second|age|time|period|step|epoch|temp\w*|size"
    r"|length|width|height|weight|mass|depth|distance|dose|speed|price|amount|score|rank|count"
    r"|level|area|income|salary|value|per|mm|cm|km|kg|g)s?\b"
)
ID_SUFFIXES = {"no", "nr", "nbr", "num", "number", "key", "code", "serial", "ref", "#"}
SUBJECT_WORDS = {"patient", "participant", "respondent", "subject"}
PERSON_WORDS = SUBJECT_WORDS | {"client", "customer", "employee", "person", "student", "user"}
ENTITY_WORDS = PERSON_WORDS | {
    *("account", "case", "invoice", "obs", "order", "phone", "record", "sku", "ticket")
}
CALENDAR_WORDS = {"year", "yr", "quarter", "month", "week", "day", "period", "when"}
_ID_WORDS = {"id", "ids", "uid", "uuid", "guid", "identifier", "mrn"}
_CODE_WORDS = {"zip", "zipcode", "postcode", "postal", "isbn", "icd", "icd9", "diag", "model"}
_DATE_WORDS = {"date", "datetime", "timestamp", "dob", "birthday", "birthdate", "datum", "fecha"}
_EVENT_WORDS = {
    *("at", "on", "admitted", "born", "closed", "created", "discharged", "hired", "joined"),
    *("modified", "opened", "registered", "seen", "signup", "started", "updated"),
}
_TIMESTAMP_WORDS = {"time", "ts", "epoch"}
_DURATION_WORDS = {"duration", "elapsed", "took", "length", "runtime", "wait", "delay", "lap"}
_CONTACT_WORDS = {
    *("name", "first", "last", "full", "given", "family", "surname", "email", "address"),
    *("author", "contact", "owner", "player"),
}


def split_name_words(name: str) -> list[str]:
    """Split a name at separators and camelCase boundaries. The result is never empty.

    >>> split_name_words("PassengerId")
    ['passenger', 'id']
    """
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    return re.findall(r"[^\W_]+|#", spaced) or [""]


def is_named_as_id(name: str) -> bool:
    """Return True for store_id, id_store and patient_no, but not for id_score."""
    words = split_name_words(name)
    first, last = words[0], words[-1]
    if (first in PERSON_WORDS and last in ID_SUFFIXES and len(words) == 2) or last.endswith("编号"):
        return True
    return last in _ID_WORDS or (first in _ID_WORDS and not MEASURE_WORDS.search(last))


def is_named_as_code(name: str) -> bool:
    """Return True for ticket, order_no and zip, whose cells may mix digits and letters."""
    words = split_name_words(name)
    if is_named_as_id(name):
        return True
    is_code = words[-1] in ID_SUFFIXES | ENTITY_WORDS or bool(_CODE_WORDS.intersection(words))
    return is_code and not MEASURE_WORDS.search(" ".join(words))


def is_named_as_person(name: str) -> bool:
    return set(split_name_words(name)) <= _CONTACT_WORDS | ENTITY_WORDS


def is_named_as_date(name: str) -> bool:
    """Return True for order_date, joined and day, but not for sales_to_date or sales_per_day."""
    words = split_name_words(name)
    if {"to", "since", "per", "days"}.intersection(words) or is_named_as_id(name):
        return False
    if words[-1] in _EVENT_WORDS or (len(words) == 1 and words[0] in CALENDAR_WORDS):
        return True
    return bool(_DATE_WORDS & {words[0], words[-1]}) or name.endswith("日期")


def is_named_as_timestamp(name: str) -> bool:
    return is_named_as_date(name) or split_name_words(name)[-1] in _TIMESTAMP_WORDS


def is_named_as_duration(name: str) -> bool:
    return bool(_DURATION_WORDS.intersection(split_name_words(name)))
