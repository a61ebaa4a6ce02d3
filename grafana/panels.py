"""The dashboards' common look."""

from collections.abc import Mapping
from string import ascii_uppercase
from typing import Any

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.models import common as styles
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

DATASOURCE = model.DataSourceRef(type_val="prometheus", uid="${datasource}")
MONEY = "short"  # Grafana does not fill variables into units, so titles name the currency.


def board(uid: str, title: str, description: str, since: str, variables: Mapping[str, str]) -> dashboard.Dashboard:
    """`variables` gives, for each label to filter by, a metric that has it."""
    others = dashboard.DashboardLink("Gateway").type(model.DashboardLinkType.DASHBOARDS).tags(["llm-gateway"])
    built = (
        dashboard.Dashboard(title)
        .uid(f"gateway-{uid}")
        .description(description)
        .tags(["llm-gateway"])
        .time(since, "now")
        .refresh("1m")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(others.keep_time(True))
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
    )
    for label, metric in variables.items():
        variable = (
            dashboard.QueryVariable(label)
            .label(label.replace("_", " ").capitalize())
            .datasource(DATASOURCE)
            .query(f"label_values({metric}, {label})")
            .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
            .sort(model.VariableSort.ALPHABETICAL_ASC)
        )
        if label != "currency":  # Amounts in two currencies must never be added.
            everything = model.VariableOption(text="All", value="$__all")
            variable.multi(True).include_all(True).all_value(".*").current(everything)
        built.with_variable(variable)
    return built


def graph(title: str, description: str, unit: str, lines: Mapping[str, str], width: int = 12) -> Any:
    """`lines` gives each legend's query."""
    panel = _begin(timeseries.Panel(), title, description, unit).span(width).height(8).min(0).fill_opacity(10)
    panel.legend(common.VizLegendOptions().show_legend(True).placement(styles.LegendPlacement.BOTTOM))
    panel.tooltip(common.VizTooltipOptions().mode(styles.TooltipDisplayMode.MULTI).sort(styles.SortOrder.DESCENDING))
    for name, (legend, query) in zip(ascii_uppercase, lines.items(), strict=False):
        panel.with_target(_query(name, query).range().legend_format(legend))
    return panel


def bars(title: str, description: str, unit: str, lines: Mapping[str, str]) -> Any:
    panel = graph(title, description, unit, lines, 24).interval("1m").max_data_points(60).fill_opacity(80)
    stacked = common.StackingConfig().mode(styles.StackingMode.NORMAL)
    return panel.draw_style(styles.GraphDrawStyle.BARS).stacking(stacked)


def figure(title: str, description: str, unit: str, query: str, width: int = 6) -> Any:
    panel = _begin(stat.Panel(), title, description, unit).span(width).height(4).no_value("none")
    panel.color_mode(styles.BigValueColorMode.NONE).reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
    return panel.with_target(_query("A", query).instant())


def rows(title: str, description: str, columns: Mapping[str, tuple[str, str]]) -> Any:
    """`columns` gives each heading's unit and query. The queries' labels, which must be the same, name the row."""
    panel = _begin(table.Panel(), title, description, "short").span(24).height(9)
    headings = {}
    for name, (heading, (unit, query)) in zip(ascii_uppercase, columns.items(), strict=False):
        panel.with_target(_query(name, query).instant().format(PromQueryFormat.TABLE))
        panel.override_by_name(heading, [model.DynamicConfigValue(id_val="unit", value=unit)])
        headings[f"Value #{name}" if len(columns) > 1 else "Value"] = heading
    tidy = {"excludeByName": {"Time": True}, "renameByName": headings}
    panel.with_transformation(model.DataTransformerConfig(id_val="merge", options={}))
    return panel.with_transformation(model.DataTransformerConfig(id_val="organize", options=tidy))


def filled(built: dashboard.Dashboard, *panels: Any) -> dashboard.Dashboard:
    for panel in panels:
        built.with_panel(panel)
    return built


def _begin(panel: Any, title: str, description: str, unit: str) -> Any:
    return panel.title(title).description(description).unit(unit).datasource(DATASOURCE)


def _query(name: str, expression: str) -> prometheus.Dataquery:
    return prometheus.Dataquery().ref_id(name).datasource(DATASOURCE).expr(expression)
