"""The routes of the operators' API."""

from gateway.server.admin import incidents, metrics, openapi, prompts, spend

ADMIN_ROUTES = [*metrics.ROUTES, *spend.ROUTES, *prompts.ROUTES, *incidents.ROUTES, *openapi.ROUTES]
