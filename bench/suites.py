"""The workloads: how each makes its data, and how Staddle lays out its tables in the `keys` layout."""

from dataclasses import dataclass, field
from pathlib import Path

# "clustered" suits one worker, and "keys" adds the distribution that suits several.
LAYOUTS = ("plain", "clustered", "keys")


@dataclass(frozen=True)
class Suite:
    name: str
    generator: tuple[str, ...]
    distribution_keys: dict[str, str]
    replicated: tuple[str, ...]
    cluster_keys: dict[str, str] = field(default_factory=dict)
    # Without one, the queries come from DuckDB's extension of the suite's name.
    query_file: Path | None = None

    @property
    def tables(self) -> list[str]:
        return [*self.distribution_keys, *self.replicated]


TPCH = Suite(
    name="tpch",
    generator=("tpchgen-cli", "parquet"),
    distribution_keys={
        "lineitem": "l_orderkey",
        "orders": "o_orderkey",
        "partsupp": "ps_partkey",
        "part": "p_partkey",
        "customer": "c_custkey",
        "supplier": "s_suppkey",
    },
    replicated=("nation", "region"),
)

TPCDS = Suite(
    name="tpcds",
    generator=("tpcgen-cli", "tpcds", "parquet"),
    # The item is the one column that every fact table has, and it is never NULL.
    distribution_keys={
        "store_sales": "ss_item_sk",
        "store_returns": "sr_item_sk",
        "catalog_sales": "cs_item_sk",
        "catalog_returns": "cr_item_sk",
        "web_sales": "ws_item_sk",
        "web_returns": "wr_item_sk",
        "inventory": "inv_item_sk",
        "item": "i_item_sk",
        "customer": "c_customer_sk",
        "customer_address": "ca_address_sk",
        "customer_demographics": "cd_demo_sk",
    },
    replicated=(
        "call_center",
        "catalog_page",
        "date_dim",
        "household_demographics",
        "income_band",
        "promotion",
        "reason",
        "ship_mode",
        "store",
        "time_dim",
        "warehouse",
        "web_page",
        "web_site",
    ),
    # Nearly every query picks its facts by date.
    cluster_keys={
        "store_sales": "ss_sold_date_sk",
        "store_returns": "sr_returned_date_sk",
        "catalog_sales": "cs_sold_date_sk",
        "catalog_returns": "cr_returned_date_sk",
        "web_sales": "ws_sold_date_sk",
        "web_returns": "wr_returned_date_sk",
        "inventory": "inv_date_sk",
    },
)

EVENTS = Suite(
    name="events",
    generator=("python", "-m", "bench.events.generate"),
    distribution_keys={"events": "user_id"},
    replicated=(),
    cluster_keys={"events": "site_id, event_time"},
    query_file=Path(__file__).with_name("events") / "queries.sql",
)

SUITES = {suite.name: suite for suite in (TPCH, TPCDS, EVENTS)}
