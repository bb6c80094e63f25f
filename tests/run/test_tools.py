"""Real compilers, runtimes and debuggers work under the filter."""

import zipfile

import pytest

from harness import Ability, need

GO = """
package main

import "runtime"

func main() {
	results := make(chan int)
	for i := 1; i <= 4; i++ {
		go func(n int) { runtime.LockOSThread(); results <- n }(i)
	}
	println(<-results + <-results + <-results + <-results)
}
"""

JAVA = """
public class Sum {
    public static void main(String[] arguments) throws Exception {
        Thread thread = new Thread(() -> System.out.println(10));
        thread.start();
        thread.join();
    }
}
"""

NODE = """
const { Worker } = require("worker_threads");
const worker = new Worker("require('worker_threads').parentPort.postMessage('10')", { eval: true });
worker.on("message", (sum) => console.log(require("child_process").execSync(`echo ${sum}`) + ""));
"""

C = """
#include <pthread.h>
#include <stdio.h>
static void *work(void *unused) { puts("10"); return unused; }
int main(void) { pthread_t thread; return pthread_create(&thread, 0, work, 0) || pthread_join(thread, 0); }
"""


def shell(host, code, files=None):
    copy = ["--copy", f"{host.tree(files)}/."] if files else []
    return host.report(*copy, "--", "sh", "-ec", code)


@pytest.mark.two_hosts
def test_gcc_builds_a_threaded_program(host):
    need("gcc")
    report = shell(host, "gcc -pthread main.c && ./a.out", {"main.c": C})
    assert report["stdout"] == "10\n", report


@pytest.mark.one_host
@pytest.mark.long
@pytest.mark.only_with_all
def test_go_builds_a_threaded_program(host):
    need("go")
    report = shell(host, "go run main.go", {"main.go": GO})
    assert (report["exit_code"], report["stderr"]) == (0, "10\n")


@pytest.mark.two_hosts
def test_java_runs_threads(host):
    need("javac")
    report = shell(host, "java Sum.java", {"Sum.java": JAVA})
    assert (report["stdout"], report["stderr"]) == ("10\n", "")


@pytest.mark.one_user
def test_node_runs_workers_and_children(host):
    need("node")
    assert host.output("--timeout", "120", host.file("sum.js", NODE)) == "10\n\n"


@pytest.mark.two_hosts
def test_git_commits_and_clones(host):
    need("git")
    code = """
    git init -q first && cd first && echo a > a && git add a
    git -c user.name=Tester -c user.email=tester@example.com commit -qm 'Add a'
    git clone -q "file://$PWD" ../second && git -C ../second log --format=%s
    """
    report = shell(host, code)
    assert report["stdout"] == "Add a\n", report


@pytest.mark.one_user
def test_strace_follows_its_own_child(host):
    need("strace")
    report = shell(host, "strace -f -e trace=write sh -c '/bin/echo traced; true'")
    assert report["stdout"] == "traced\n" and 'write(1, "traced\\n", 7' in report["stderr"], report


@pytest.mark.one_user
def test_gdb_stops_and_inspects_its_own_child(host):
    need("gdb")
    need("gcc")
    code = "gcc -g -pthread main.c && gdb -q -batch -ex 'break work' -ex run -ex 'print unused' -ex c a.out"
    report = shell(host, code, {"main.c": C})
    assert "$1 = (void *) 0x0" in report["stdout"] and "exited normally" in report["stdout"], report
    assert ("randomization" not in report["stderr"]) == host.can(Ability.FIXED_ADDRESSES)


@pytest.mark.two_hosts
def test_headless_chromium_renders_a_page(host):
    need("chromium")
    page = "<p id=p></p><script>p.textContent = 6 * 7</script>"
    flags = "--headless --no-sandbox --disable-gpu --no-first-run --disable-background-networking"
    report = shell(host, f'timeout 150 chromium {flags} --dump-dom "file://$PWD/a.html"', {"a.html": page})
    if host.can(Ability.NETWORK):
        assert '<p id="p">42</p>' in report["stdout"], report
    else:
        assert report["exit_code"] not in (0, 124) and "Operation not permitted" in report["stderr"], report


@pytest.mark.also_on("native-user", "process-user", "docker-user")
def test_pip_installs_a_wheel_with_no_virtual_environment(host):
    need(host.outside(["python3", "-c", "import pip"]).returncode == 0, "pip for the system's Python")
    wheel = host.folder() / "pebble-1.0-py3-none-any.whl"
    contents = {
        "pebble.py": "def main(): print('pebble')",
        "pebble-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: pebble\nVersion: 1.0\n",
        "pebble-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "pebble-1.0.dist-info/entry_points.txt": "[console_scripts]\npebble = pebble:main\n",
        "pebble-1.0.dist-info/RECORD": "",
    }
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, text in contents.items():
            archive.writestr(name, text)
    # The setting that lifts a distribution's guard is in the container's own /etc.
    allow = [] if host.can(Ability.CONTAINER) else ["--env", "PIP_BREAK_SYSTEM_PACKAGES=1"]
    code = f"python3 -m pip install -q --no-index {wheel.name} && pebble"
    assert host.output(*allow, "--copy", wheel, "--", "sh", "-c", code) == "pebble\n"
    assert "No module named 'pebble'" in host.run("-c", "import pebble").stderr
    assert "No module named 'pebble'" in host.outside(["python3", "-c", "import pebble"]).stderr
