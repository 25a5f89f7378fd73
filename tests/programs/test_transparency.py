"""`hcaframe run` behaves like `env`."""

import os
import select
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.programs.support import AS_IN_DOCKER, HCAFRAME, HERE, require

BUSY_SCRIPT = """
trap 'caught=yes' USR1
missed=0
for lap in 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20; do
    for job in 1 2 3; do (kill -USR1 $$) & done
    for look in 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20; do
        test -d /etc && test -r /etc/passwd || missed=$((missed + 1))
    done
    seq $lap | sort -r | head -1
done
until wait; do :; done
yes | head -2
sh -c 'kill -STOP $$; echo resumed' &
until grep -q stopped /proc/$!/status || grep -q 'tracing stop' /proc/$!/status; do sleep 0.01; done
while kill -CONT $! 2>/dev/null && ! grep -q zombie /proc/$!/status 2>/dev/null; do sleep 0.01; done
wait
echo "caught $caught, missed $missed"
exit 7
"""


def test_streams_and_status_pass_through(cli):
    result = cli("run", "--", "sh", "-c", "tr a-z A-Z; echo oops >&2; exit 3", input="hello\n")
    assert (result.returncode, result.stdout, result.stderr) == (3, "HELLO\n", "oops\n")


def test_closed_streams_stay_closed(cli):
    script = "for fd in 0 1 2; do test -e /proc/$$/fd/$fd && exit; done; test -e /dev/infiniband/uverbs0 && exit 3"
    assert cli("run", "sh", "-c", script, prefix=["sh", "-c", 'exec "$@" <&- >&- 2>&-', "-"]).returncode == 3


def test_the_command_inherits_what_it_would_from_env(cli):
    script = "env | grep -v ^HCAFRAME_RUN= | sort; grep -E 'Sig(Blk|Ign)' /proc/self/status; ls /proc/$$/fd; ulimit -n"
    # A new session rules out posix_spawn, which would leave glibc's own signals ignored.
    settings = {"env": {"PATH": os.environ["PATH"], "ODD": "a=b\nc"}, "start_new_session": True}
    alone = subprocess.run(["sh", "-c", script], capture_output=True, text=True, **settings)
    assert cli("run", "sh", "-c", script, **settings).stdout == alone.stdout


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_a_busy_script_gives_the_same_result(run, shell):
    alone = subprocess.run([shell, "-c", BUSY_SCRIPT], capture_output=True, text=True)
    under = run([shell, "-c", BUSY_SCRIPT])
    assert alone.stdout.endswith("resumed\ncaught yes, missed 0\n")
    assert (under.returncode, under.stdout, under.stderr) == (7, alone.stdout, alone.stderr)


def test_signals_interrupt_only_the_calls_that_really_wait(run, build, tmp_path):
    os.mkfifo(tmp_path / "fifo")
    assert run([build(HERE / "guest/interrupted.c"), tmp_path / "fifo"]).stdout == "failures 0\nfifo 1\nread 1\n"


def test_a_tracer_can_take_a_process_over(run):
    require("strace")
    script = "trap : USR1; strace -qq -e trace=chdir sh -c 'cd /etc'"
    assert 'chdir("/etc")' in run(script).stderr


def test_a_signal_is_passed_on(run):
    running = run.start("trap 'echo caught; exit 5' TERM; echo ready; while :; do sleep 0.02; done")
    running.wait_for("ready")
    running.process.terminate()
    assert (running.wait().returncode, running.wait().stdout) == (5, "ready\ncaught\n")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_death_by_a_signal_is_passed_back(run, number):
    assert (
        run(
            [sys.executable, "-c", f"import signal as s; s.signal(2, s.SIG_DFL); s.raise_signal({number:d})"]
        ).returncode
        == -number
    )


def test_ctrl_c_arrives_once():
    counter = (
        "import signal; signal.pthread_sigmask(signal.SIG_BLOCK, [2]); print('ready', flush=True); signal.sigwait([2]);"
        "print('again' if signal.sigtimedwait([2], 0.3) else 'once')"
    )
    terminal, line = os.openpty()
    command = ["setsid", "--ctty", "--wait", *HCAFRAME, "run", sys.executable, "-c", counter]
    with subprocess.Popen(command, stdin=line, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "ready\n"
        os.write(terminal, b"\x03")
        assert process.stdout.read() == "once\n"
    os.close(terminal)
    os.close(line)
    assert process.returncode == 0


def test_a_reader_sees_the_command_close_its_output():
    command = [*HCAFRAME, "run", "sh", "-c", "exec >&-; read line"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert select.select([process.stdout], [], [], 60)[0]
        assert process.poll() is None


@pytest.mark.parametrize(("command", "status"), [("/no/such/program", 127), ("/etc/passwd", 126)])
def test_a_command_that_cannot_start(cli, command, status):
    result = cli("run", command)
    assert result.returncode == status
    assert result.stderr.startswith(f"hcaframe: cannot run '{command}': ")


def test_nothing_is_left_behind(run, tmp_path):
    result = run("(trap '' TERM; setsid sleep 1000 & echo $!)", env={"TMPDIR": str(tmp_path)})
    assert result.returncode == 0
    assert "ending what it left running" in result.stderr
    assert not Path("/proc", result.stdout.strip()).exists()
    assert not list(tmp_path.iterdir())


def test_a_run_inside_a_run_is_refused(run):
    result = run(shlex.join([*HCAFRAME, "run", "true"]))
    assert result.returncode == 125
    assert "runs cannot nest" in result.stderr


@pytest.mark.parametrize(("refusal", "advice"), [("EPERM", "allow the seccomp system call"), ("EINVAL", "Linux 5.19")])
def test_a_kernel_that_refuses_the_filter(cli, refusal, advice):
    forbid = (
        "import errno, os, sys; from hcaframe.uverbs.linux.seccomp import *;"
        f"install_filter(compile_filter([Trap('seccomp', refuse=errno.{refusal})]));"
        "os.execv(sys.argv[1], sys.argv[1:])"
    )
    result = cli("run", "true", prefix=[sys.executable, "-c", forbid])
    assert (result.returncode, result.stderr.count("\n")) == (125, 1)
    assert advice in result.stderr


@pytest.mark.parametrize(("arguments", "status"), [(["run", "true"], 125), (["fault", "list", "--run=1"], 2)])
def test_another_system_is_told_what_to_use(arguments, status):
    program = "import sys; from hcaframe.cli import main; sys.platform = 'darwin'; main()"
    result = subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True)
    assert result.returncode == status
    assert "needs Linux" in result.stderr


def test_a_child_that_may_not_be_read_is_named_and_still_runs(cli):
    hide = "import ctypes, os; ctypes.CDLL(None).prctl(4, 0); print(os.path.exists('/etc'), os.path.exists('/etc'))"
    result = cli("run", sys.executable, "-c", hide, prefix=AS_IN_DOCKER)
    assert result.stdout == "True True\n"
    assert result.stderr.count("cannot read the memory of process") == 1


def test_a_process_without_room_for_a_device_is_told_why(run):
    result = run("ulimit -n 100; cat /dev/infiniband/uverbs0")
    assert "needs a free descriptor from" in result.stderr
    assert "Too many open files" in result.stderr


def test_tavor_is_refused_with_the_reason(cli):
    result = cli("run", "--driver", "tavor", "true")
    assert result.returncode == 2
    assert "no doorbell records" in result.stderr
