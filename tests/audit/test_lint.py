import json
import re
from pathlib import Path

import pytest

from tests.audit.workshop import upsweep
from upsweep.audit.lint.run import SOURCE_NAME
from upsweep.audit.lint.uses import find_uses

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


def lint(*arguments):
    result = upsweep("lint", "--json", *arguments)
    findings = json.loads(result.stdout)["findings"]
    return result.exit_code, [(each["line"], each["name"]) for each in findings]


@pytest.mark.parametrize(("source", "name"), FOUND)
def test_found(source, name):
    assert [use.name for use in find_uses(source)] == [name]


@pytest.mark.parametrize("source", SILENT)
def test_silent(source):
    assert find_uses(source) == []


@pytest.mark.parametrize("policy", ["seq", "host", "cpp::par", "omp::par", "tbb::par", "device"])
def test_cub_is_offered_only_for_the_device(policy):
    [use] = find_uses(f"thrust::sort(thrust::{policy}, a, b);")
    assert ("cub::" in use.replacement) == (policy == "device")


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
    sort, scan, sequential, summary = result.stdout.splitlines()
    assert sort.startswith(f"{path}:5:19: thrust-call: thrust::sort: use cub::DeviceRadixSort::")
    assert scan.startswith(f"{path}:7:5: unwrapped-cub: {SCAN}: use NAME::{SCAN}")
    assert "launches no kernel" in sequential
    assert (summary, result.exit_code) == ("3 uses in 1 file.", 1)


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


OLD = "void f() {\nthrust::sort(a, b);\n}\nvoid g() {\nthrust::reduce(c, d);\n}\n"


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("src").mkdir()
    Path("src/a.cu").write_text(OLD)
    assert lint("src", "--write-baseline", "baseline.json") == (0, [])
    return Path("src/a.cu")


@pytest.mark.parametrize(
    ("source", "new"),
    [
        ("\n\n// moved\n" + OLD, []),
        ("void g() { thrust::reduce(\n c,d ); } void f() { thrust::sort(a, b); }", []),
        (OLD.replace("(a, b)", "(first, last)"), []),
        (OLD.replace("f()", "renamed()"), []),
        ("", []),
        (OLD.replace("f() {", "f() {\nthrust::sort(x, y);"), [(2, SORT)]),
        (OLD + "void h() { thrust::sort(a, b); }", [(7, SORT)]),
        ("void h() { thrust::sort(a, b); }\n" + OLD, [(1, SORT)]),
        ("void h() { thrust::sort(x, y); }", [(1, SORT)]),
        (OLD.replace("sort", "stable_sort"), [(2, "thrust::stable_sort")]),
    ],
)
def test_only_new_uses_fail(project, source, new):
    project.write_text(source)
    assert lint("src", "--baseline", "baseline.json") == (int(bool(new)), new)


def test_a_call_may_move_to_another_file_but_not_be_copied(project):
    Path("src/b.cu").write_text(OLD)
    assert lint("src/b.cu", "--baseline", "baseline.json")[0] == 1
    assert lint("src", "--baseline", "baseline.json")[0] == 1
    project.unlink()
    assert lint("src/b.cu", "--baseline", "baseline.json")[0] == 0


def test_the_baseline_holds_from_any_folder(project, monkeypatch):
    project.write_text(OLD.replace("(a, b)", "(x, y)"))
    monkeypatch.chdir("src")
    assert lint("a.cu", "--baseline", "../baseline.json") == (0, [])


def test_the_stored_format(project):
    assert json.loads(Path("baseline.json").read_text()) == {
        "version": 1,
        "uses": [
            {"file": "src/a.cu", "name": "thrust::reduce", "function": "g", "arguments": "(c, d)"},
            {"file": "src/a.cu", "name": "thrust::sort", "function": "f", "arguments": "(a, b)"},
        ],
    }


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("int main() {}", "not a lint baseline"),
        ("[]", "not a lint baseline"),
        ('{"version": 1, "uses": [{"file": 3}]}', "use 1 should hold"),
        ('{"version": "1", "uses": []}', "has version '1'"),
        ('{"version": 2, "uses": []}', "has version 2"),
    ],
)
@pytest.mark.parametrize("option", ["--baseline", "--write-baseline"])
def test_another_file_is_neither_read_as_a_baseline_nor_overwritten(project, text, why, option):
    Path("other").write_text(text)
    result = upsweep("lint", "src", option, "other")
    assert (result.exit_code, Path("other").read_text()) == (2, text)
    assert why in result.stderr


def test_unreadable_source_is_named_and_leaves_the_baseline_alone(project):
    before = Path("baseline.json").read_text()
    Path("src/object.h").write_bytes(b"\x7fELF\x02\x01\x01\0\0\0")
    result = upsweep("lint", "src", "absent.cu", "--write-baseline", "baseline.json")
    assert result.stderr.splitlines()[:2] == [
        "cannot read src/object.h: not a text file",
        "cannot read absent.cu: no such file or directory",
    ]
    assert (result.exit_code, Path("baseline.json").read_text()) == (2, before)
    assert "src/a.cu:2:1" in result.stdout


def test_the_hook_lints_the_files_that_a_folder_would():
    hook = (Path(__file__).parents[2] / ".pre-commit-hooks.yaml").read_text()
    assert re.search(r"files: '(.*)'", hook)[1] == SOURCE_NAME.pattern
