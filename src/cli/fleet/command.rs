//! Builds a container's `command` and `args` so that every word arrives exactly as written.
//!
//! Two things would change the words on their way: kubelet, which expands `$(NAME)` and `$$`, and
//! the shell that picks a task from the list. Each gets its own layer of quoting.

use super::{error::FleetError, tasks::Tasks};

/// Run with the quoted command as `$0`, and one quoted argument list for each task after it.
const PICK_TASK: &str = r#"shift "${JOB_COMPLETION_INDEX:?}" && eval "exec $0 $1""#;
/// Linux's `MAX_ARG_STRLEN`, which counts the final NUL.
const MAX_ARGUMENT_BYTES: usize = 128 << 10;

/// The container's fields, by name.
pub(super) fn fields(
    command: &[String],
    tasks: &Tasks,
) -> Result<Vec<(&'static str, Vec<String>)>, FleetError> {
    match (tasks, command) {
        (Tasks::Counted(_), []) => Ok(Vec::new()),
        (Tasks::Counted(_), _) => Ok(vec![("command", for_kubelet(command))]),
        (Tasks::Listed { .. }, []) => Err(FleetError::NoCommand),
        (Tasks::Listed { arguments, .. }, _) => {
            let lines: Vec<_> = arguments.iter().map(|words| for_shell(words)).collect();
            if let Some(index) = lines.iter().position(|line| line.len() >= MAX_ARGUMENT_BYTES) {
                return Err(FleetError::TaskSize(index));
            }
            let shell = ["/bin/sh", "-c", PICK_TASK, &for_shell(command)];
            Ok(vec![("command", for_kubelet(&shell)), ("args", for_kubelet(&lines))])
        }
    }
}

fn for_kubelet(words: &[impl AsRef<str>]) -> Vec<String> {
    words.iter().map(|word| word.as_ref().replace('$', "$$")).collect()
}

fn for_shell(words: &[String]) -> String {
    let inert = |c: char| c.is_ascii_alphanumeric() || "-_./:=,+@".contains(c);
    let quote = |word: &String| {
        if !word.is_empty() && word.chars().all(inert) {
            word.clone()
        } else {
            format!("'{}'", word.replace('\'', r"'\''"))
        }
    };
    words.iter().map(quote).collect::<Vec<_>>().join(" ")
}
