"""Join two tables and aggregate the groups of the result. pandas checks it.

    SELECT tag, COUNT(*), SUM(cents), MAX(cents)
    FROM sales JOIN tags USING (product) GROUP BY tag ORDER BY tag

A product has any number of sales and of tags. The joined table is two columns of row numbers, and
views read the other columns through them.
"""

import numpy as np
import pandas as pd
import torch

import upsweep as up


def inner_join(left, right):
    """The row numbers of every pair of equal keys."""
    right, order = up.sort_by_key(right, up.views.counting(len(right)))
    first = up.searchsorted(right, left)
    left_rows, ranks = up.expand(up.searchsorted(right, left, side="right") - first)
    return left_rows, up.transform(lambda row, rank: order[first[row] + rank], left_rows, ranks)


def report(sales, tags):
    sale_rows, tag_rows = inner_join(sales["product"], tags["product"])
    tag, cents = up.views.gather(tags["tag"], tag_rows), up.views.gather(sales["cents"], sale_rows)
    tag, totals = up.group_reduce(tag, (1, cents, cents), (up.add, up.add, up.maximum))
    return dict(zip(("tag", "count", "sum", "max"), (tag, *totals), strict=True))


def report_with_pandas(sales, tags):
    joined = sales.merge(tags, on="product")
    return joined.groupby("tag")["cents"].agg(["count", "sum", "max"]).reset_index()


def main(device):
    draw = np.random.default_rng(0).integers
    sales = pd.DataFrame({"product": draw(5_000, size=300_000), "cents": draw(9_999, size=300_000)})
    tags = pd.DataFrame({"product": draw(5_000, size=12_000), "tag": draw(200, size=12_000)})

    def columns(table):
        return {name: torch.tensor(table[name].to_numpy(), device=device) for name in table}

    result = report(columns(sales), columns(tags))

    table = pd.DataFrame({name: column.cpu() for name, column in result.items()})
    pd.testing.assert_frame_equal(table, report_with_pandas(sales, tags))
    print(f"{table['count'].sum():,} pairs in {len(table)} groups on {device}, as with pandas")


if __name__ == "__main__":
    main("cuda" if torch.cuda.is_available() else "cpu")
