"""What a policy says about its tenants, as frozen values."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from selector.model.money import Period

EVERY_OTHER = "*"


@dataclass(frozen=True, slots=True, eq=False)
class Restrictions:
    """The hard constraints of a tenant and of the guards that matched. Equal ones share an object, and so a cached pool."""

    regions: frozenset[str] | None = None  # in lower case
    routes: frozenset[str] | None = None
    data_class: str | None = None
    needs_price: bool = False
    guards_classes: frozenset[str] = frozenset()
    providers: frozenset[str] | None = None  # in lower case

    @property
    def data_classes(self) -> tuple[str | None, ...]:
        """A model must take them all."""
        return self.data_class, *sorted(self.guards_classes)

    def narrowed(self, data_class: str | None, region: str | None, provider: str | None) -> "Restrictions":
        return replace(
            self,
            regions=_only(self.regions, region),
            providers=_only(self.providers, provider),
            guards_classes=self.guards_classes | {data_class} if data_class else self.guards_classes,
        )

    def allows(self, region: str | None) -> bool:
        """A place whose region is unknown is in none of the tenant's."""
        return self.regions is None or (region or "").lower() in self.regions


def _only(allowed: frozenset[str] | None, name: str | None) -> frozenset[str] | None:
    if name is None:
        return allowed
    return frozenset([name]) if allowed is None else allowed & {name}


@dataclass(frozen=True, slots=True)
class Tenant:
    name: str
    restrictions: Restrictions
    rpm: int | None = None
    tpm: int | None = None
    budget_nanos: int | None = None
    period: Period = "month"

    @property
    def is_limited(self) -> bool:
        return bool(self.rpm or self.tpm) or self.budget_nanos is not None


def tenant_of(tenants: Mapping[str, Tenant], name: str | None) -> Tenant | None:
    """`*` also covers a request that names no tenant, which could otherwise escape its limits."""
    return tenants.get(name or EVERY_OTHER) or tenants.get(EVERY_OTHER)
