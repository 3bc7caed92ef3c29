"""Programs that have nothing to do with CUDA work under `run`, audit library and all."""

import subprocess

from ptxscope.host import command_runs
from ptxscope.options import Options

# As large as ThreadSanitizer's, and as bound to static storage.
LARGE = """
__thread char data[1 << 20] __attribute__((tls_model("initial-exec")));
int next(void) { return ++data[5]; }
"""
# A program that has begun must not be started again, whatever it goes on to load.
USER = """
#include <dlfcn.h>
#include <stdio.h>
int next(void);
int main(int count, char** words) {
  printf("%d %s\\n", next(), words[1]);
  fflush(stdout);
  return !dlopen("./liblater.so", RTLD_NOW);
}
"""
SMALL_STACK = """
#include <pthread.h>
void* idle(void* given) { return given; }
int main(void) {
  pthread_t thread;
  pthread_attr_t how;
  pthread_attr_init(&how);
  pthread_attr_setstacksize(&how, 1 << 17);
  return pthread_create(&thread, &how, idle, 0);
}
"""


def test_large_thread_local_data_and_small_stacks_both_fit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for source, flags in [
        (LARGE, "-shared -fPIC -o liblarge.so"),
        ("__thread char later[1 << 20];", "-shared -fPIC -o liblater.so"),
        (USER, "-L. -llarge -ldl -Wl,-rpath,. -o user"),
        (SMALL_STACK, "-pthread -o small"),
    ]:
        subprocess.run(["gcc", "-xc", "-", *flags.split()], input=source, text=True, check=True)
    with open("log", "wb") as log:
        command = ["sh", "-c", "./user 'two words' && ./small"]
        result = command_runs.run(command, Options(), command_runs.Streams(stdout=log, stderr=log))
    assert result.ending.is_success and (tmp_path / "log").read_text() == "1 two words\n"
