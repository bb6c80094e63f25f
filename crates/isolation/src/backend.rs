//! The back ends, and the one table of what each can do.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Error;

/// Ordered by the strength of the boundary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Backend {
    Process,
    Docker,
    Native,
    Gvisor,
}

/// For whom a back end has an ability.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Support {
    Yes,
    No,
    AsRoot,
    /// For root, and for a user with subordinate ids.
    WithIds,
}

macro_rules! abilities {
    ($($name:ident: $gvisor:ident $native:ident $docker:ident $process:ident $text:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Ability { $($name),* }

        impl Ability {
            pub const ALL: &[Self] = &[$(Self::$name),*];

            /// In words that follow "can".
            pub fn text(self) -> &'static str {
                match self { $(Self::$name => $text),* }
            }

            pub fn on(self, backend: Backend) -> Support {
                let row = match self {
                    $(Self::$name => [Support::$process, Support::$docker, Support::$native, Support::$gvisor]),*
                };
                row[backend as usize]
            }
        }
    };
}

abilities! {
    //                    gvisor native  docker process
    OwnKernel:            Yes    No      No     No        "keep system calls from the host's kernel";
    Container:            Yes    Yes     Yes    No        "give a sandbox its own root, processes and host name";
    OwnIds:               Yes    Yes     No     Yes       "keep programs from having the id of the host's root";
    Network:              Yes    Yes     Yes    No        "give a sandbox network or ports";
    Terminals:            Yes    Yes     Yes    No        "give a sandbox terminals";
    DevTty:               No     Yes     Yes    No        "open a command's terminal as /dev/tty";
    SharedMemory:         Yes    Yes     Yes    No        "give a sandbox /dev/shm";
    Mounts:               Yes    Yes     Yes    No        "mount folders";
    Projects:             Yes    Yes     No     No        "work in an overlay of a project";
    ChoiceOfUser:         Yes    Yes     Yes    No        "run as a chosen user";
    ManyIds:              Yes    WithIds Yes    No        "have files and processes of several users";
    Images:               Yes    Yes     Yes    No        "run images";
    StoredImages:         Yes    Yes     No     No        "build or run Arenite's own images and snapshots";
    Snapshots:            Yes    Yes     No     No        "take snapshots or forks";
    ExactSnapshots:       No     Yes     No     No        "keep FIFOs, extended attributes and every nanosecond in one";
    SavedContexts:        Yes    Yes     No     No        "keep Python contexts in a fork, a snapshot or a suspend";
    SavedProcesses:       Yes    No      No     No        "keep every process in a fork, a snapshot or a suspend";
    KeepingAllFiles:      Yes    Yes     Yes    Yes       "keep the files outside the home through a stop";
    RenamingLowerFolders: AsRoot AsRoot  No     No        "rename a folder of the image";
    InstallingInUsr:      Yes    Yes     No     No        "add to the host image's /usr";
    ChangingUsr:          AsRoot AsRoot  No     No        "change the host's files in its copy of /usr";
    PrivateUsr:           Yes    Yes     No     Yes       "hide the files of /usr that not everyone may read";
    DiskLimits:           Yes    Yes     No     Yes       "limit the disk";
    KernelDiskLimits:     AsRoot AsRoot  No     No        "make a write past a disk limit fail";
    Fallocate:            No     Yes     Yes    Yes       "allow fallocate on a disk that is not a loop image";
    SurvivingOutOfMemory: No     Yes     Yes    Yes       "keep a sandbox running when a command runs out of memory";
    Freezer:              No     Yes     No     Yes       "pause without signals, given a cgroup";
    AgentsOwnLimits:      No     Yes     No     Yes       "keep the agent outside the programs' limits";
    VisibleLimits:        No     Yes     Yes    No        "show its limits in /sys/fs/cgroup";
    FixedAddresses:       No     Yes     No     Yes       "let a debugger turn address randomisation off";
    ThirtyTwoBitPrograms: No     Yes     Yes    Yes       "run 32-bit x86 programs";
    OwnBootId:            Yes    Yes     No     No        "give each start a boot id of its own";
    WarmStarts:           No     Yes     No     No        "start Python from a memory file, and preload modules";
    CallersView:          Yes    Yes     No     Yes       "use folders that only the caller's mount namespace has";
}

impl Backend {
    /// Strongest first.
    pub const ALL: [Self; 4] = [Self::Gvisor, Self::Native, Self::Docker, Self::Process];

    /// What `auto` tries, in this order.
    pub const AUTO: [Self; 3] = [Self::Native, Self::Docker, Self::Process];

    pub fn name(self) -> &'static str {
        match self {
            Self::Gvisor => "gvisor",
            Self::Native => "native",
            Self::Docker => "docker",
            Self::Process => "process",
        }
    }

    /// `auto` is `None`. The error says what to write.
    pub fn parse(name: &str) -> Result<Option<Self>, String> {
        let name = name.trim().to_ascii_lowercase();
        match Self::ALL.into_iter().find(|backend| backend.name() == name) {
            None if name != "auto" => Err("choose auto, native, gvisor, docker or process".into()),
            backend => Ok(backend),
        }
    }

    /// Whether it has the ability for anyone.
    pub fn can(self, ability: Ability) -> bool {
        ability.on(self) != Support::No
    }

    pub fn require(self, ability: Ability) -> Result<(), Error> {
        if self.can(ability) {
            return Ok(());
        }
        let others =
            [Self::Native, Self::Gvisor, Self::Docker].into_iter().filter(|other| other.can(ability));
        let others = others.map(Self::name).take(2).collect::<Vec<_>>().join(" or ");
        Err(Error::refused(format!("the {self} back end cannot {}; use {others}", ability.text())))
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}
