"""What the words beside a number say that it is."""

from functools import cache

from selector.schema.patterns import Pattern, pattern

_REACH_CHARACTERS = 48
_PHONE = (
    r"(?:\A|[^a-z])(?:tel|tél|tlf|ph|mob|cell?|fax|dial|sms|handy|móvil|numer)[^a-z]"
    r"|(?:\A|[^a-z])(?:call|ring|text)(?:ed|ing)?(?:[ :]*\z| (?:me|mig|us|him|her|them|back|\w+ (?:at|on))[^a-z])"
    r"|phone|mobil|whatsapp|hotline|landline|msisdn|(?:reach|contact)(?:ed)? (?:\w+ )?(?:at|on)|my number|contact.n"
    r"|telef|teléf|téléph|portable|appel|joign|joindre|rufnummer|anruf|ruf(?:en)? |erreich|festnetz|celular|cellulare"
    r"|ll[aá]m[ae]|ligue|ligar|chiam|bel me|zadzwo|тел[.:]|телефон|звон|моб[.и]"
    r"|电话|電話|手机|手機|致电|联系|携帯|連絡先|전화|휴대폰|연락처|هاتف|جوال|اتصل|फ़ोन|फोन|मोबाइल"
)
_OTHER = (
    r"(?:(?:\A|[^a-z])(?:order|invoice|tracking|ticket|serial|isbn(?:-1[03])?|ean|upc|sku|imei|part|ref|reference|case"
    r"|id|uuid|timestamp|version|build|transaction|shipment|parcel|seed|commande|facture|colis|pedido|factura|fatura"
    r"|ordine|fattura)|(?:bestell|rechnungs?|sendungs|auftrags?|artikel|serien|kunden)(?:ung)?"
    r"|заказа?|сч[её]т|订单|单号|编号|注文|追跡|伝票|주문|송장)"
)
_NUMBER = r"(?:[ _-]?(?:number|nummer|no|nr|num|id|code|n[°º]|№|#|号码?|番号|번호))"
_JOINT = r"(?: is| ist| est| es|[是为は는])?[ .:=#\"']*\z"


def names_a_phone(text: str, start: int, end: int) -> bool:
    """A word for a phone or for calling stands shortly before the number, with no other number between."""
    if _patterns()[0].search(_words_before(text, start)):
        return True
    # Japanese and Korean put the verb last.
    return any(word in text[end : end + 8] for word in ("電話", "連絡", "전화", "연락"))


def names_another_number(text: str, start: int, is_strict: bool = False) -> bool:
    """A label stands directly before the number. Strictly, "order no." is one and "order" is not."""
    words = _words_before(text, start)
    return bool(_patterns()[2 if is_strict else 1].search(words)) and b"card" not in words[-16:]


def _words_before(text: str, start: int) -> bytes:
    return text[max(0, start - _REACH_CHARACTERS) : start].lower().encode(errors="replace")


@cache
def _patterns() -> tuple[Pattern, ...]:
    sources = (
        rf"(?:{_PHONE})[^0-9]*[0-9]?[^0-9]*\z",
        f"{_OTHER}{_NUMBER}?{_JOINT}",
        f"{_OTHER}{_NUMBER}{_JOINT}",
    )
    return tuple(pattern(each, case_sensitive=True) for each in sources)
