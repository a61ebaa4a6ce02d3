from gateway.config.policy import Key, Tenant


class Overrides:
    def check_caller(self, tenant: Tenant, key: Key) -> None: ...

    def allows(self, provider: str, model: str) -> bool:
        return True
