//! Child processes, threads, ports and folders, none of which outlives the test program.

use std::{
    ffi::OsStr,
    fmt, fs,
    net::{Ipv4Addr, TcpListener, UdpSocket},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::{Arc, LazyLock, mpsc},
    thread,
    time::Duration,
};

use parking_lot::Mutex;
use tempfile::TempDir;

use super::wait::wait_for;

/// A shell that runs a script if this program ends without dropping it.
///
/// Destructors don't run for statics, on Ctrl-C or on SIGKILL, but a pipe always closes.
struct Janitor(Child);

impl Janitor {
    fn new(script: &str, argument: impl AsRef<OsStr>) -> Self {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("read -r _; {script}"), "janitor"]).arg(argument);
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        Self(shell.process_group(0).spawn().expect("start sh"))
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

/// This program's folder for temporary files, in memory if there is room.
pub fn scratch() -> &'static Path {
    static ROOT: LazyLock<(PathBuf, Janitor)> = LazyLock::new(|| {
        let mut builder = tempfile::Builder::new();
        builder.prefix("slicekeeper-");
        let root =
            if has_room("/dev/shm") { builder.tempdir_in("/dev/shm") } else { builder.tempdir() };
        let root = root.expect("create a temporary folder").keep();
        // The pause lets the other janitors end whatever still writes there.
        let janitor = Janitor::new(r#"sleep 1; rm -rf "$1""#, &root);
        (root, janitor)
    });
    &ROOT.0
}

/// Each etcd takes 128 MiB at once, which is more than a container's default `/dev/shm`.
fn has_room(folder: &str) -> bool {
    let free_kib = || {
        let report =
            String::from_utf8(Command::new("df").args(["-Pk", folder]).output().ok()?.stdout);
        report.ok()?.lines().nth(1)?.split_whitespace().nth(3)?.parse::<u64>().ok()
    };
    free_kib().is_some_and(|kib| kib > 2 << 20)
}

/// A temporary folder, removed on drop.
pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(TempDir::new_in(scratch()).expect("create a temporary folder"))
    }

    /// The path of an entry, as text because most become flags.
    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    /// Writes a file, with any folders above it, and returns its path.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.path(name);
        fs::create_dir_all(Path::new(&path).parent().expect("a parent")).expect("create a folder");
        fs::write(&path, content).expect("write a file");
        path
    }
}

/// A loopback TCP port that no other test, in this program or another, is given until drop.
pub struct Port(UdpSocket);

impl Port {
    pub fn reserve() -> Self {
        // The UDP port of the same number is the lock, so a server can restart without losing its
        // port. The range lies below the one that the kernel gives to outgoing connections.
        let lock = |number| {
            let lock = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            TcpListener::bind((Ipv4Addr::LOCALHOST, number)).is_ok().then_some(Self(lock))
        };
        (0..1000).find_map(|_| lock(fastrand::u16(20_000..30_000))).expect("a free port")
    }

    pub fn number(&self) -> u16 {
        self.0.local_addr().expect("a bound socket").port()
    }
}

/// Shows as `127.0.0.1:PORT`.
impl fmt::Display for Port {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "127.0.0.1:{}", self.number())
    }
}

/// A server that is killed on drop. If the test is failing, the end of its log is printed.
pub struct Process {
    name: String,
    folder: Folder,
    state: Mutex<State>,
}

struct State {
    command: Command,
    running: Option<(Child, Janitor)>,
}

impl Process {
    pub fn start(name: &str, mut command: Command) -> Self {
        let folder = Folder::new();
        let log = fs::File::create(folder.path("log")).expect("create a log");
        command.stdin(Stdio::null()).stdout(log.try_clone().expect("share the log")).stderr(log);
        let state = Mutex::new(State { command, running: None });
        let process = Self { name: name.to_owned(), folder, state };
        process.restart();
        process
    }

    /// Kills it if it runs, then starts the same command again. The log continues.
    pub fn restart(&self) {
        self.kill();
        let mut state = self.state.lock();
        let child = state.command.spawn().unwrap_or_else(|error| panic!("{}: {error}", self.name));
        let janitor = Janitor::new(r#"kill -9 "$1""#, child.id().to_string());
        state.running = Some((child, janitor));
    }

    /// Sends SIGKILL and waits for the end.
    pub fn kill(&self) {
        if let Some((mut child, _janitor)) = self.state.lock().running.take() {
            child.kill().ok();
            child.wait().ok();
        }
    }

    /// Sends a signal such as `TERM`, `STOP` or `CONT`.
    pub fn signal(&self, signal: &str) {
        let script = format!("kill -{signal} {}", self.id());
        assert!(Command::new("sh").args(["-c", &script]).status().expect("start sh").success());
    }

    pub fn id(&self) -> u32 {
        let state = self.state.lock();
        state.running.as_ref().unwrap_or_else(|| panic!("{} has ended", self.name)).0.id()
    }

    /// How it ended, if it has since the last call.
    fn reap(&self) -> Option<ExitStatus> {
        let mut state = self.state.lock();
        let status = state.running.as_mut()?.0.try_wait().expect("ask after a child")?;
        state.running = None;
        Some(status)
    }

    #[track_caller]
    pub fn wait_for_exit(&self) -> ExitStatus {
        wait_for(&format!("{} to exit", self.name), || self.reap())
    }

    /// Waits for `ready`, and fails at once if the process ends first.
    #[track_caller]
    pub fn wait_until_ready(&self, mut ready: impl FnMut() -> bool) {
        wait_for(&format!("{} to be ready", self.name), || {
            assert_eq!(self.reap(), None, "{} ended before it was ready", self.name);
            ready().then_some(())
        });
    }

    /// All that it has written to standard output and error.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.path("log")).unwrap_or_default()).into_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if thread::panicking() {
            let ended = self.reap().map(|status| format!(" ({status})")).unwrap_or_default();
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("\n--- the end of {}'s log{ended}", self.name);
            for line in &lines[lines.len().saturating_sub(25)..] {
                eprintln!("{line:.400}");
            }
        }
        self.kill();
    }
}

/// A thread that repeats a step until drop.
pub struct Ticker {
    thread: Option<(mpsc::Sender<()>, thread::JoinHandle<()>)>,
    is_paused: Arc<Mutex<bool>>,
}

impl Ticker {
    pub fn start(mut work: impl FnMut() + Send + 'static) -> Self {
        let (stop, stopped) = mpsc::channel();
        let is_paused = Arc::new(Mutex::new(false));
        let shared = is_paused.clone();
        let thread = thread::spawn(move || {
            let pause = Duration::from_millis(40);
            while stopped.recv_timeout(pause) == Err(mpsc::RecvTimeoutError::Timeout) {
                let is_paused = shared.lock();
                if !*is_paused {
                    work();
                }
            }
        });
        Self { thread: Some((stop, thread)), is_paused }
    }

    /// Returns once no step is under way.
    pub fn set_paused(&self, paused: bool) {
        *self.is_paused.lock() = paused;
    }
}

impl Drop for Ticker {
    fn drop(&mut self) {
        let Some((stop, thread)) = self.thread.take() else { return };
        drop(stop);
        assert!(thread.join().is_ok() || thread::panicking(), "a stand-in panicked");
    }
}
