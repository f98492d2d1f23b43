"""Thrust's algorithms and what replaces each; the part of CUB that runs on the host."""

import re

_BY_REPLACEMENT = {
    "cub::DeviceRadixSort::SortKeys, or cub::DeviceMergeSort::SortKeys with a comparator": "sort",
    "cub::DeviceRadixSort::SortPairs, or cub::DeviceMergeSort::SortPairs with a comparator": (
        "sort_by_key"
    ),
    "cub::DeviceRadixSort::SortKeys, or cub::DeviceMergeSort::StableSortKeys with a comparator": (
        "stable_sort"
    ),
    "cub::DeviceRadixSort::SortPairs, or cub::DeviceMergeSort::StableSortPairs with a comparator": (
        "stable_sort_by_key"
    ),
    "cub::DeviceRadixSort::SortPairs on random keys": "shuffle shuffle_copy",
    "cub::DeviceMerge::MergeKeys": "merge",
    "cub::DeviceMerge::MergePairs": "merge_by_key",
    "cub::DeviceMerge::MergeKeys, then cub::DeviceSelect::Flagged": (
        "set_difference set_intersection set_symmetric_difference set_union"
    ),
    "cub::DeviceMerge::MergePairs, then cub::DeviceSelect::Flagged": (
        "set_difference_by_key set_intersection_by_key set_symmetric_difference_by_key"
        " set_union_by_key"
    ),
    "cub::DeviceScan::InclusiveSum or InclusiveScan": "inclusive_scan transform_inclusive_scan",
    "cub::DeviceScan::ExclusiveSum or ExclusiveScan": "exclusive_scan transform_exclusive_scan",
    "cub::DeviceScan::InclusiveSumByKey or InclusiveScanByKey": "inclusive_scan_by_key",
    "cub::DeviceScan::ExclusiveSumByKey or ExclusiveScanByKey": "exclusive_scan_by_key",
    "cub::DeviceReduce::Sum or Reduce": "reduce reduce_into",
    "cub::DeviceReduce::ReduceByKey": "reduce_by_key",
    "cub::DeviceReduce::ArgMin": "min_element",
    "cub::DeviceReduce::ArgMax": "max_element",
    "cub::DeviceReduce::ArgMin and ArgMax": "minmax_element",
    "cub::DeviceReduce::TransformReduce": (
        "transform_reduce inner_product count count_if all_of any_of none_of equal is_sorted"
        " is_partitioned unique_count"
    ),
    "cub::DeviceReduce::TransformReduce to the least matching index": (
        "find find_if find_if_not mismatch is_sorted_until partition_point"
    ),
    "cub::DeviceSelect::If or Flagged": "copy_if remove remove_if remove_copy remove_copy_if",
    "cub::DeviceSelect::Unique": "unique unique_copy",
    "cub::DeviceSelect::UniqueByKey": "unique_by_key unique_by_key_copy",
    "cub::DevicePartition::If or Flagged": "partition partition_copy",
    "cub::DevicePartition::If, which writes the rejected items in reverse": (
        "stable_partition stable_partition_copy"
    ),
    "cub::DeviceAdjacentDifference::SubtractLeftCopy": "adjacent_difference",
    "cub::DeviceTransform::Transform": (
        "transform transform_n replace replace_if replace_copy replace_copy_if"
    ),
    "cub::DeviceTransform::Transform, or cudaMemcpyAsync": (
        "copy copy_n uninitialized_copy uninitialized_copy_n"
    ),
    "cub::DeviceFor::ForEach": "for_each",
    "cub::DeviceFor::ForEachN": "for_each_n",
    "cub::DeviceFor::Bulk": (
        "fill fill_n uninitialized_fill uninitialized_fill_n generate generate_n sequence tabulate"
        " gather gather_if scatter scatter_if reverse reverse_copy swap_ranges transform_if"
        " transform_if_n"
    ),
    "cub::DeviceFor::Bulk with a binary search for each item": (
        "binary_search lower_bound upper_bound equal_range"
    ),
}
THRUST_ALGORITHMS = {
    name: replacement for replacement, names in _BY_REPLACEMENT.items() for name in names.split()
}
POLICIES = ("seq", "host", "cpp", "omp", "tbb", "device", "cuda")
# An unqualified call is Thrust's if it starts with a policy or one of these, unlike a tuple's item.
is_thrust_range = re.compile(r"\w*_(iterator|vector)|device_(ptr|pointer_cast)").fullmatch

# Block, warp and thread primitives are device code: they have no statics and no host symbols.
is_cub_host_api = re.compile(
    r"Device(?!Word)[A-Z]\w*|Dispatch[A-Z]\w*|CachingDeviceAllocator"
    r"|(Ptx|Sm)Version(Uncached)?|GetPerDeviceAttributeCache"
).fullmatch
# After `using namespace cub`, a bare `DeviceGuard` or `DispatchKey` is still someone else's.
is_declared_by_cub = re.compile(
    r"(Device|Dispatch)(Segmented|Batch(ed)?)?(AdjacentDifference|Copy|Find|For|Histogram|Memcpy"
    r"|Merge|MergeSort|Partition|RadixSort|Reduce|Rle|RunLengthEncode|Scan|Select|SelectIf|Sort"
    r"|Spmv|ThreeWayPartitionIf|TopK|Transform|Unique)(ByKey)?"
    r"|DeviceCount(Uncached|CachedValue)?|CachingDeviceAllocator|(Ptx|Sm)Version(Uncached)?"
).fullmatch


def launches_nothing(policy: tuple[str, ...]) -> bool:
    """Whether this qualified name is a policy that runs in the calling thread or on the CPU."""
    return bool(
        re.fullmatch(r"thrust::(seq|host|(system::)?(cpp|omp|tbb)::par)", "::".join(policy))
    )


def wrapped(advice: str) -> str:
    """The advice with each of CUB's names written as the lint accepts it."""
    advice = re.sub(r"\bcub::", "NAME::cub::", advice)
    return f"{advice}, built with -DTHRUST_CUB_WRAPPED_NAMESPACE=NAME"
