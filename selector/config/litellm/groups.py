"""A proxy's model groups, and the group that LiteLLM would take for a name."""

from selector.config.catalog import Catalog
from selector.config.litellm.entries import Member, MemberReader
from selector.config.litellm.notes import Notes
from selector.config.litellm.proxy import Entry, Proxy
from selector.model.wildcards import by_specificity, captures, filled
from selector.schema.diagnostics import ConfigError


class Groups:
    """Owns each group's members. Finding a name that only a wildcard or an id covers makes a group of that name."""

    def __init__(
        self, proxy: Proxy, catalog: Catalog, source: str, notes: Notes, with_addresses: bool
    ) -> None:
        self._reader = MemberReader(proxy.router_settings, catalog, notes, with_addresses)
        self.provider_of = self._reader.provider_of
        self.members: dict[str, list[Member]] = {}
        self._entries: dict[str, list[Entry]] = {}
        self._by_id: dict[str, list[Member]] = {}
        self._by_model: dict[str, list[Member]] = {}
        for entry in proxy.model_list:
            name, model = entry.model_name, entry.litellm_params.model
            member = self._reader.read(entry, model)
            if model.startswith("auto_router/"):
                notes.add("left out, since it is one of LiteLLM's own auto routers and no deployment.", name)
                continue
            self.members.setdefault(name, []).append(member)
            self._entries.setdefault(name, []).append(entry)
            self._by_model.setdefault(model, []).append(member)
            if member.litellm_id:
                self._by_id[member.litellm_id] = [member]
        if not self.members:
            raise ConfigError([f"{source}: model_list: has no deployment"])
        self._patterns = by_specificity(self.members)
        for pattern in self._patterns:
            notes.add(
                "a wildcard takes only the names that match it as written, and has no model's prices or limits."
                " Give a model an entry of its own for those.",
                pattern,
            )

        self.aliases: dict[str, str] = {}
        given = proxy.router_settings.model_group_alias | proxy.litellm_settings.model_alias_map
        for alias, target in given.items():
            notes.left_out("model_group_alias", target.others)
            if (group := self._group(target.model)) is None:
                notes.add("an alias of no group in model_list, which was left out.", alias)
            elif alias != group:
                self.aliases[alias] = group

    def find(self, name: str) -> str | None:
        """An alias wins over a group of the same name."""
        return self.aliases.get(name) or self._group(name)

    def _group(self, name: str) -> str | None:
        if name not in self.members:
            members = self._by_id.get(name) or self._by_wildcard(name) or self._by_model.get(name)
            if not members:
                return None
            self.members[name] = members
        return name

    def _by_wildcard(self, name: str) -> list[Member]:
        for spelling in () if "*" in name else (name, f"{self.provider_of(name)}/{name}"):
            for pattern in self._patterns:
                if (captured := captures(pattern, spelling)) is not None:
                    return [
                        self._reader.read(entry, filled(entry.litellm_params.model, spelling, captured))
                        for entry in self._entries[pattern]
                    ]
        return []
