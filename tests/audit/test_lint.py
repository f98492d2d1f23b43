import re

import pytest

from tests.audit.workshop import lint, upsweep
from upsweep.audit.lint.replacements import THRUST_ALGORITHMS
from upsweep.audit.lint.uses import scan

SORT, SCAN = "thrust::sort", "cub::DeviceScan::InclusiveSum"
ALLOCATOR = "cub::CachingDeviceAllocator"
FOUND = [
    ("thrust::sort(a, b);", SORT),
    ("::thrust :: /* why */ sort\n(a, b);", SORT),
    ("return ::thrust::sort(a, b);", SORT),
    ("if (x) ::cub::DeviceScan::InclusiveSum(a, b);", SCAN),
    ("thrust::sort<int*>(a, b);", SORT),
    ("mine::thrust::sort(a, b);", SORT),
    ("THRUST_NS_QUALIFIER::sort(a, b);", SORT),
    ("CALL(thrust::sort, a, b);", SORT),
    ("thrust::async::sort(a, b);", SORT),
    ("using namespace thrust; void f() { sort(a, b); }", SORT),
    ("using namespace ::thrust; void f() { ::sort(a, b); }", SORT),
    ("using namespace thrust; int f() { return *max_element(a, b); }", "thrust::max_element"),
    ("using thrust::sort; void f() { sort(a, b); }", SORT),
    ("using std::swap, thrust::sort; void f() { sort(args...); }", SORT),
    ("namespace t = thrust; namespace u = t; void f() { u::sort(a, b); }", SORT),
    ("namespace t = ::thrust; using namespace t; void f() { sort(a, b); }", SORT),
    ("namespace n { using namespace thrust; } namespace n::m { void f() { sort(a, b); } }", SORT),
    ("namespace n { using thrust::sort; } void f() { n::sort(a, b); }", SORT),
    ("namespace n { namespace t = thrust; } using namespace n; void f() { t::sort(a, b); }", SORT),
    ("namespace { using namespace thrust; } void f() { sort(a, b); }", SORT),
    ('extern "C" { using namespace thrust; } void f() { sort(a, b); }', SORT),
    ("sort(thrust::cuda::par.on(stream), a, b);", SORT),
    ("#define T ::thrust\nT::sort(a, b);", SORT),
    ("#define ORDER(a, b) \\\n  thrust::sort(a, b)\n", SORT),
    ("#if 0\n#if 1\n#endif\nthrust::reduce(a, b);\n#else\nthrust::sort(a, b);\n#endif", SORT),
    ("int n = 1'000; char c = '\"'; thrust::sort(a, b); char d = '\"';", SORT),
    ('auto s = "\\\\"; auto u = "//"; thrust::sort(a, b);', SORT),
    ("#error don't\nthrust::sort(a, b);", SORT),
    ("cub::DeviceScan::InclusiveSum(t, n, a, b, 1);", SCAN),
    ("cub::DeviceScan::template InclusiveSum<int*>(t, n, a, b, 1);", SCAN),
    ("using namespace cub; void f() { DeviceScan::InclusiveSum(t, n); }", SCAN),
    ("using Scan = cub::DeviceScan; void f() { Scan::InclusiveSum(t, n); }", SCAN),
    ("typedef cub::DeviceScan Scan; void f() { Scan::InclusiveSum(t, n); }", SCAN),
    ("namespace mine { void f() { cub::DeviceScan::InclusiveSum(t, n); } }", SCAN),
    ("namespace at::cub { void f() { ::cub::DeviceScan::InclusiveSum(t, n); } }", SCAN),
    (f"#include <cub/cub.cuh>\n#define CUB_WRAPPED_NAMESPACE late\n{SCAN}(t, n);", SCAN),
    ("cub::CachingDeviceAllocator allocator;", ALLOCATOR),
    ("static ::cub::CachingDeviceAllocator allocator;", ALLOCATOR),
    ("auto* allocator = new ::cub::CachingDeviceAllocator;", ALLOCATOR),
    ("using A = const ::cub::CachingDeviceAllocator; A* allocator;", ALLOCATOR),
    ("struct S { using Scan = cub::DeviceScan; }; void S::f() { Scan::InclusiveSum(t); }", SCAN),
    ("class S : B { typedef cub::DeviceScan Scan; }; int n = S::Scan::InclusiveSum(t);", SCAN),
    ("namespace n { using namespace thrust; } void n::f() { sort(a, b); }", SORT),
    ("#pragma once\nusing Scan = cub::DeviceScan;", "cub::DeviceScan"),
    ("thrust::cuda_cub::sort(policy, a, b);", SORT),
    ("void f() { const auto policy = thrust::cuda::par.on(s); sort(policy, a, b); }", SORT),
    ("void f() { thrust::device_vector<int> v(n); sort(v.begin(), v.end()); }", SORT),
    ("void f(int n, thrust::device_ptr<int> const& p) { sort(p, p + n); }", SORT),
    ("void f() { auto p = thrust::device_pointer_cast(a); sort(p, p + n); }", SORT),
]
SILENT = [
    "// thrust::sort(a, b);",
    "// continued \\\nthrust::sort(a, b);",
    "/* thrust::sort(a, b);\n cub::DeviceScan::InclusiveSum(); */",
    'puts("\\" thrust::sort(a, b)");',
    'auto s = u8R"x(\n)" thrust::sort(a, b)\n)x";',
    "#include <thrust/sort.h>\n#include <cub/device/device_scan.cuh>",
    "#if 0 // off\nthrust::sort(a, b);\n#endif",
    "thrust::complex<float> z = thrust::exp(w); thrust::get<0>(thrust::make_tuple(1, 2));",
    "thrust::make_transform_iterator(thrust::counting_iterator<int>(0), thrust::plus<int>());",
    "using thrust::sort;",
    "using namespace thrust; int* find(int* a, int b); std::vector<int> merge(A a, B b);",
    "find(thrust::get<0>(t), b); fill(thrust::raw_pointer_cast(p), n); count(thrust::abs(z), 1);",
    "void f() { thrust::device_vector<int> v; fill(v, 1); }",
    "void f(thrust::device_vector<int>& v) {} void g(V& v) { sort(v.begin(), v.end()); }",
    "using namespace cub; void f() { DeviceGuard guard(DeviceType::CUDA); DispatchKey key; }",
    "struct S { using thrust::sort; }; void g() { sort(a, b); }",
    "not_thrust::sort(a, b); std::sort(thrust::get<0>(t), b); sort(a, b);",
    "void f() { using namespace thrust; } void g() { sort(a, b); }",
    "void f() { namespace t = thrust; } namespace t = std; void g() { t::sort(a, b); }",
    "using namespace thrust; void f() { v.count(a, b); p->sort(a, b); std::sort(a, b); }",
    "using namespace thrust; void f() { using std::sort; sort(a, b); }",
    "using namespace thrust; void f() { int count = 0; g(count, 1); }",
    "using namespace thrust; void f() { auto reduce = [](int, int) {}; reduce(1, 2); }",
    "using namespace thrust; struct S { S() : count(0) {} int* find(int a, int b) { } };",
    "#if A\nvoid f() {\n#else\nvoid f(int) {\n#endif\nusing namespace thrust; } count(a, b);",
    "cub::BlockScan<int, 128>(storage).InclusiveSum(x, x); cub::DoubleBuffer<int> keys;",
    f"at_cuda_detail::{SCAN}(t, n); NO_ROCM(at_cuda_detail)::{SCAN}(t, n);",
    "CUB_NS_QUALIFIER::DeviceScan::InclusiveSum(t, n);",
    f"namespace cub = mine::cub; void f() {{ {SCAN}(t, n); }}",
    f"using namespace at_cuda_detail; void f() {{ {SCAN}(t, n); }}",
    f"#define THRUST_CUB_WRAPPED_NAMESPACE mine\n#include <cub/cub.cuh>\n{SCAN}(t, n);",
    f"namespace mine {{\n#include <cub/cub.cuh>\nvoid f() {{ {SCAN}(t, n); }} }}",
]
HOST_POLICIES = ["seq", "host", "cpp::par", "omp::par", "tbb::par", "system::omp::par"]
EITHER = "#if GPU\n%s\n#else\n%s\n#endif\nthrust::sort(P, a, b);"
SAMPLE = """\
// Größe: thrust::sort(a, b)
#include <thrust/sort.h>
using namespace thrust;
void order(int* a, int* b) {
    puts("café"); sort(a, b);  // trié \\
    reduce(a, b);
    cub::DeviceScan::InclusiveSum(nullptr, size, a, b, 1);
}
"""


def find_uses(source):
    return [use for use in scan(source)[0] if not use.waiver]


@pytest.mark.parametrize(("source", "name"), FOUND)
def test_found(source, name):
    assert [use.name for use in find_uses(source)] == [name]


@pytest.mark.parametrize("source", SILENT)
def test_silent(source):
    assert find_uses(source) == []


@pytest.mark.parametrize(
    ("source", "counts"),
    [
        *((f"thrust::sort(thrust::{policy}, a, b);", False) for policy in HOST_POLICIES),
        ("using namespace thrust; void f() { sort(seq, a, b); }", False),
        ("void f() { auto policy = thrust::seq; thrust::sort(policy, a, b); }", False),
        ("#ifndef GUARD\n#define P thrust::seq\nthrust::sort(P, a, b);\n#endif", False),
        ("thrust::sort(thrust::device, a, b);", True),
        ("thrust::sort(thrust::system::cuda::par, a, b);", True),
        ("thrust::sort(mine::seq, a, b);", True),
        ("void f(thrust::host_vector<int> h) { thrust::copy(h.begin(), h.end(), d); }", True),
        ("void f(thrust::omp::vector<int> h) { thrust::copy(h.begin(), h.end(), d); }", True),
        (EITHER % ("#define P thrust::device", "#define P thrust::host"), True),
        (EITHER % ("#define P thrust::host", "#define P policy(stream)"), True),
        (EITHER % ("auto P = policy(stream);", "auto P = thrust::seq;"), True),
    ],
)
def test_only_a_call_that_may_launch_a_kernel_counts(source, counts):
    assert len(scan(source)[0]) == 1
    assert len(find_uses(source)) == counts


@pytest.mark.parametrize("name", [*(f"thrust::{name}" for name in THRUST_ALGORITHMS), SCAN])
def test_the_advice_passes_the_lint(name):
    [use] = find_uses(f"{name}(a, b);")
    advised = re.findall(r"[\w:]*cub::[\w:]+", use.replacement)
    assert advised
    assert find_uses("".join(f"{each}(a, b);" for each in advised)) == []


@pytest.mark.parametrize(
    ("source", "left"),
    [
        ("S;  // WHY\nS;", [2]),
        ("S;\n// WHY\nS;\nS;", [1, 4]),
        ("/* WHY */ S;\nS;", [2]),
        ("/* Slow.\n   WHY\n */\nS;\nS;", [5]),
        ("// WHY\n// and more words\n\nauto n =\n    S;\nS;", [6]),
        ("thrust::sort(a,\n  b);  // WHY\nS;", [3]),
        ("thrust::sort(a,  // WHY\n  b);\nS;", [3]),
        ("// WHY\nthrust::for_each(a, b, [] {\n  S;\n});", [3]),
        ("thrust::for_each(a, b, [] {\n  S;  // WHY\n});", [1]),
        ("// WHY\n#define ORDER(a, b) \\\n  S\nS;", [4]),
        ("// WHY\ncub::CachingDeviceAllocator allocator;\nS;", [3]),
        ("int n;  // WHY\nS;", [2]),
        ("// WHY\nvoid f() {\n  S;\n}", [3]),
        ('puts("// WHY"); S;', [1]),
        ("#if 0\n// WHY\n#endif\nS;", [4]),
        ("S;\n// WHY", [1]),
    ],
)
def test_a_comment_suppresses_one_statement(source, left):
    source = re.sub(r"\bS\b", "thrust::sort(a, b)", source)
    uses = find_uses(source.replace("WHY", "upsweep: ignore runs once, at start-up"))
    assert [use.line for use in uses] == left


@pytest.mark.parametrize("comment", ["// upsweep: ignore", "/* upsweep: ignore -- */"])
def test_a_suppression_needs_a_reason(tmp_path, comment):
    source = f"{SORT}(a, b);  // upsweep: ignore: a test\n{SORT}(c, d);  {comment}\n"
    (path := tmp_path / "a.cu").write_text(source)
    result = upsweep("lint", path)
    assert (result.exit_code, result.stdout.splitlines()[-1]) == (
        2,
        "1 use in 1 file; 1 suppressed.",
    )
    assert f"{path}:2: `upsweep: ignore` needs a reason" in result.stderr


def test_unfinished_source_gives_no_traceback():
    for source in [source for source, _ in FOUND] + SILENT:
        for cut in range(len(source)):
            for part in source[:cut], source[cut:]:
                assert all(use.line <= part.count("\n") + 1 for use in find_uses(part))


def test_text_gives_file_line_and_replacement(tmp_path):
    (path := tmp_path / "a.cu").write_text(f"{SAMPLE}int n = reduce(thrust::seq, a, b);", "utf-8")
    (tmp_path / "notes.txt").write_text("thrust::sort(a, b);")
    (tmp_path / ".venv").mkdir()
    (tmp_path / ".venv/b.cu").write_text("thrust::sort(a, b);")
    result = upsweep("lint", tmp_path, path)
    sort, scan, summary = result.stdout.splitlines()
    assert sort.startswith(f"{path}:5:19: thrust-call: thrust::sort: use NAME::cub::DeviceRadix")
    assert scan.startswith(f"{path}:7:5: unwrapped-cub: {SCAN}: use NAME::{SCAN}")
    assert (summary, result.exit_code) == ("2 uses in 1 file.", 1)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "latin-1"]
)
def test_encodings_give_the_same_findings_and_baseline(tmp_path, encoding, newline):
    (path := tmp_path / "a.cu").write_text(SAMPLE, "utf-8")
    expected = upsweep("lint", path).stdout
    upsweep("lint", path, "--write-baseline", tmp_path / "baseline")
    path.write_text(SAMPLE, encoding, newline=newline)
    assert lint(path) == (1, [(5, SORT), (7, SCAN)])
    assert upsweep("lint", path).stdout == expected
    assert lint(path, "--baseline", tmp_path / "baseline") == (0, [])
