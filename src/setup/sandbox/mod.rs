//! `sandbox`: a container made of this machine's system, the caller's tools and one project.

mod bundle;
mod command;
mod environment;
mod git;
mod home;
mod kept;
mod mounts;
mod network;
mod private;
mod programs;
mod project;
mod rescue;
mod seed;
mod spec;
mod ssh_agent;
mod system;
mod toolchains;
mod trust;
mod user;
mod view;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::{env, thread};

use anyhow::{Context, Result, anyhow};
use serde_json::json;

pub use command::CannotRun;
pub use kept::KeptHome;
pub use network::Network;
pub use project::find as find_project;

use crate::plan::{Access, Origin};
use crate::policy::Host;
use crate::policy::facts::Source;
use crate::policy::host::Machine;
use crate::settings::{ConfigFile, MapOwner, OtherMounts, Preset, Provided, Settings};
use crate::spec::Config;
use crate::support::process::Running;
use crate::support::{error, files, logging};
use bundle::Bundle;
use environment::Environment;
use home::Home;
use programs::Programs;
use seed::Seeder;
use spec::Draft;
use ssh_agent::SshAgent;
use trust::Trust;
use user::User;
use view::{Item, View};

const KEPT_HOME: Provided = Provided {
    origin: Origin::Volume,
    access: Access::Writable,
    reason: "this project's kept home",
};

/// What the command line asks for beyond the settings.
pub struct Request<'a> {
    pub command: Vec<String>,
    pub network: Option<Network>,
    pub allowed: &'a [String],
    /// Whether the program's name may pick a preset.
    pub picks_preset: bool,
    pub config: &'a ConfigFile,
    /// Where the containers' state is.
    pub root: &'a Path,
}

/// What must last while the command runs.
pub struct Sandbox {
    bundle: Bundle,
    ssh_agent: Option<SshAgent>,
    project: PathBuf,
    home: PathBuf,
    /// Its place on the host, and the lock on it.
    kept_home: Option<(PathBuf, File)>,
    watched: Vec<rescue::Watched>,
    pub needless_hosts: Vec<String>,
}

struct Builder<'a> {
    settings: &'a mut Settings,
    user: &'a User,
    bundle: &'a Bundle,
    project: &'a Source,
    machine: &'a Machine,
    view: View,
    search_path: Vec<PathBuf>,
    shows_home: bool,
    /// The files for the home, by their path within it.
    files: Vec<(PathBuf, Vec<u8>)>,
}

impl Sandbox {
    pub fn id(&self) -> &str {
        &self.bundle.id
    }

    /// Call it once the container has ended.
    pub fn finish(self) {
        self.watched
            .iter()
            .for_each(|it| it.rescue(&self.project, self.id()));
    }

    /// Call it between `create` and `start`, with the container's first process.
    pub fn serve(&mut self, init: &Running) -> Result<()> {
        let kept_at = self.kept_home.as_ref().map(|(place, _)| place.as_path());
        self.watched = rescue::watch(&init.root()?, &self.home, kept_at);
        Ok(self.ssh_agent.take().map_or(Ok(()), SshAgent::serve)?)
    }

    /// Returns the spec too, and tells `settings` what its mounts are.
    pub fn prepare(mut request: Request, settings: &mut Settings) -> Result<(Self, Config)> {
        let umask = spec::replace_umask();
        let cwd = env::current_dir().context("find the working directory")?;
        let machine = &Machine::default();
        let project = project::find(&cwd, machine);
        let project = &machine.ensure_certain().and(project)?;
        let user = &User::choose(project);
        let bundle = Bundle::create(request.root).context("create the bundle")?;
        let mut builder = Builder {
            shows_home: settings.other_mounts != OtherMounts::Hidden,
            settings,
            user,
            bundle: &bundle,
            project,
            machine,
            view: View::new(Trust::new(&user.home)),
            search_path: command::search_path(),
            files: Vec::new(),
        };
        let (variables, program) = builder.show_host(&mut request.command)?;
        let presets = builder.presets(&request, &program)?;
        let has_hosts_network = request.network == Some(Network::Host);
        let mut opened =
            network::choose(request.network, request.allowed, &presets, builder.settings)?;
        let mut environment = builder.environment(&variables, has_hosts_network);
        for preset in &presets {
            for name in preset.endpoints.iter().chain(&preset.env) {
                environment.add(name)?;
            }
            for key in &preset.keys {
                opened.extend(environment.add(key)?.then(|| key.clone()));
                // With a placeholder in its place, the agent could not work at all.
                builder
                    .settings
                    .hide_secrets_passthrough_vars
                    .push(key.clone());
            }
        }
        let ssh_agent = builder.add_ssh_agent(&mut environment)?;
        builder.add_variables(&mut environment)?;
        let kept_home = builder.make_home(&presets, has_hosts_network, &mut opened)?;
        tell_of(&presets, &opened);

        let process = json!({
            "user": {"uid": user.uid, "gid": user.gid, "umask": umask},
            "args": request.command,
            "env": environment.entries(),
            "cwd": cwd,
            "noNewPrivileges": true,
        });
        let Builder { view, settings, .. } = builder;
        // As with the report, a data directory that cannot be written does not stop the work.
        view.trust
            .remember()
            .unwrap_or_else(|failure| log::warn!("{}", error::describe(&failure)));
        let draft = Draft {
            view: &view,
            bundle: &bundle,
            user,
            has_hosts_network,
        };
        let config = draft.config(process, settings)?;
        settings.project.get_or_insert(project.path.clone());
        if settings.map_owner == MapOwner::Auto {
            settings.map_owner = MapOwner::Always;
        }
        Ok((
            Self {
                bundle,
                ssh_agent,
                project: project.path.clone(),
                home: user.home.clone(),
                kept_home,
                watched: Vec::new(),
                needless_hosts: presets
                    .into_iter()
                    .flat_map(|it| it.needless_hosts)
                    .collect(),
            },
            config,
        ))
    }
}

fn tell_of(presets: &[Preset], opened: &[String]) {
    let titles: Vec<&str> = presets.iter().map(|preset| &*preset.title).collect();
    if !titles.is_empty() && !opened.is_empty() {
        logging::tell(&format!(
            "{} gets {}",
            titles.join(" and "),
            opened.join(", ")
        ));
    }
}

impl Builder<'_> {
    /// Fills the view, and `command` if it is empty. Returns the toolchains' variables and the program.
    fn show_host(&mut self, command: &mut Vec<String>) -> Result<(Vec<&'static str>, PathBuf)> {
        let Self {
            user,
            project,
            machine,
            ..
        } = *self;
        let view = &mut self.view;
        ["/tmp", "/var/tmp"]
            .iter()
            .for_each(|it| view.add(Path::new(it), Item::TEMPORARY));
        view.add(&user.home, Item::HOME);
        view::trace(&user.spelt_home, |_| true).inspect(|home| view.keep_links(home));
        view.add(
            &project.path,
            Item::Bind {
                source: project.path.clone(),
                is_writable: true,
                terms: None,
            },
        );
        view.distrust(&project.path);
        let optional = system::add_all(view, user, self.bundle)?;

        thread::scope(|scope| {
            let private =
                thread::Builder::new().spawn_scoped(scope, || private::find(user, &optional))?;
            if !self.settings.hides_git_dir() {
                project::add_git(&mut self.view, project, machine);
            }
            for entry in &self.settings.mounts {
                mounts::add(&mut self.view, entry, &user.home, machine)
                    .with_context(|| format!("--mount {entry}"))?;
            }
            let shown = self.show_tools(command)?;
            let private = private.join().map_err(|_| anyhow!("a thread failed"))?;
            // What the user has mounted by name stays in sight.
            let in_system: Vec<_> = private
                .into_iter()
                .filter(|path| self.view.is_system(path))
                .collect();
            in_system.iter().for_each(|path| self.view.cover(path));
            project::close_parent(&mut self.view, &project.path, &user.home);
            Ok(shown)
        })
    }

    fn show_tools(&mut self, command: &mut Vec<String>) -> Result<(Vec<&'static str>, PathBuf)> {
        let Self {
            user,
            machine,
            shows_home,
            ..
        } = *self;
        let (view, search_path) = (&mut self.view, &self.search_path);
        // This one runs on the host, so it must be none that a container could have written.
        let trusted_git = || {
            let mut all = command::candidates("git", search_path);
            all.find(|git| {
                view.reach(git)
                    .is_some_and(|it| it.path.parent().is_some_and(|it| view.trust.holds(it)))
            })
        };
        let git = shows_home.then(|| git::Reading::begin(trusted_git, user));
        let variables = if shows_home {
            toolchains::add_all(view, user)
        } else {
            Vec::new()
        };
        let mut programs = Programs {
            view,
            home: &user.home,
            machine,
            seen: Default::default(),
        };
        for directory in search_path {
            if shows_home {
                programs.add_directory(directory);
            } else if let Some(reached) = programs.view.reach(directory)
                && programs.view.shows(&reached.path)
            {
                programs.view.keep_links(&reached);
            }
        }
        let shell = env::var("SHELL")
            .ok()
            .filter(|shell| shell.starts_with('/'));
        let is_shell = command.is_empty();
        if is_shell {
            command.extend(shell.filter(|shell| command::on_host(shell, &[]).is_ok()));
        }
        if let (Some(name), true) = (command.first(), shows_home) {
            programs.add_program(&command::on_host(name, search_path)?);
        }
        if is_shell
            && !command
                .first()
                .is_some_and(|shell| view.leads_inside(Path::new(shell)))
        {
            *command = vec!["/bin/sh".into()];
        }
        project::guard_virtual_environment(view, &self.project.path);
        self.files
            .extend(git.into_iter().flat_map(|git| git.finish(view, user)));
        let name = command.first().context("the command is empty")?;
        let program = command::on_host(name, search_path)?;
        command::check(name, &program, search_path, view, shows_home)?;
        Ok((variables, program))
    }

    /// A program that the project could have put there picks none, or it could get itself a key.
    fn presets(&mut self, request: &Request, program: &Path) -> Result<Vec<Preset>> {
        let name = program
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .to_ascii_lowercase();
        let mut is_foreign = || {
            self.view
                .reach(program)
                .is_some_and(|it| !self.view.is_writable(&it.path))
        };
        let names = &mut self.settings.presets;
        let mut presets: Vec<Preset> = names
            .iter()
            .map(|it| Preset::named(it, request.config))
            .collect::<Result<_>>()?;
        if request.picks_preset
            && !names.contains(&name)
            && let Some(preset) = Preset::find(&name, request.config)?
        {
            if is_foreign() {
                presets.push(preset);
                names.push(name);
            } else {
                logging::tell(&format!(
                    "{} is the project's own, so it gets no preset; to give it one, add --preset {name}",
                    program.display()
                ));
            }
        }
        Ok(presets)
    }

    fn environment(&mut self, toolchains: &[&str], has_hosts_network: bool) -> Environment {
        let Self { user, view, .. } = self;
        let mut environment = Environment::of_caller(view, self.shows_home, has_hosts_network);
        let data = env::var("XDG_DATA_HOME")
            .ok()
            .filter(|it| Path::new(it).starts_with(&user.spelt_home));
        data.into_iter()
            .for_each(|data| environment.set("XDG_DATA_HOME", data));
        for name in toolchains {
            env::var(name)
                .into_iter()
                .for_each(|value| environment.set(name, value));
        }
        // Programs may be installed in the home or the project later.
        let may_come =
            |it: &Path| it.starts_with(&user.spelt_home) || it.starts_with(&self.project.path);
        let directories = self.search_path.iter().filter(|it| {
            may_come(it) || view.leads_inside(it) || !it.exists() || view.holds_items(it)
        });
        let directories: Vec<_> = directories.map(|it| it.to_string_lossy()).collect();
        environment.set("PATH", directories.join(":"));
        environment.set("HOME", user.spelt_home.display());
        ["USER", "LOGNAME"]
            .iter()
            .for_each(|name| environment.set(name, &user.name));
        environment
    }

    /// The settings go into the report, so the values are then taken out of them.
    fn add_variables(&mut self, environment: &mut Environment) -> Result<()> {
        for entry in &mut self.settings.env {
            environment.add(entry)?;
            entry.truncate(entry.find('=').unwrap_or(entry.len()));
        }
        Ok(())
    }

    fn add_ssh_agent(&mut self, environment: &mut Environment) -> Result<Option<SshAgent>> {
        if !self.settings.ssh_agent {
            return Ok(None);
        }
        let agent = SshAgent::prepare(&mut self.view, self.bundle, self.user)?;
        environment.set(ssh_agent::VARIABLE, ssh_agent::SOCKET);
        let known_hosts = Path::new(".ssh/known_hosts");
        let trust = &mut self.view.trust;
        let source = view::trace(&self.user.home.join(known_hosts), |link| {
            link.parent().is_some_and(|it| trust.holds(it))
        });
        let content = source.and_then(|it| files::read(&it.path, 16 << 20).ok());
        // ssh reads this name too, and adds to the other, which stays the sandbox's own.
        self.files
            .extend(content.map(|content| (".ssh/known_hosts2".into(), content)));
        Ok(Some(agent))
    }

    /// Returns the home's place and the lock on it, if it is a kept one.
    fn make_home(
        &mut self,
        presets: &[Preset],
        has_hosts_network: bool,
        opened: &mut Vec<String>,
    ) -> Result<Option<(PathBuf, File)>> {
        let Self { user, bundle, .. } = *self;
        let lasts = self.settings.keep_home.unwrap_or(!presets.is_empty());
        let (directory, lock) = if lasts {
            let kept = KeptHome::of(&self.project.path);
            let lock = kept.enter()?;
            let directory = kept.home(self.settings.hide_secrets)?;
            self.view
                .add(&user.home, Item::writable(&directory, KEPT_HOME));
            opened.push("a kept home".into());
            (directory, Some(lock))
        } else {
            let directory = Draft::in_rootfs(bundle, &user.home);
            fs::create_dir_all(&directory)?;
            (directory, None)
        };
        let home = &Home {
            top: files::handle(&directory)?,
            user,
        };
        user.give(&home.top, "")?;
        for (path, content) in &self.files {
            home.write(path, content, 0o644)?;
        }
        // Without this file, `git config --global` would write to the one that we replace.
        if lasts && home.find(Path::new(".gitconfig")).is_none() {
            home.touch(Path::new(".gitconfig"))?;
        }
        for preset in presets {
            let inner = preset.inner_sandbox.as_ref();
            let inner =
                inner.filter(|inner| seed::uses_inner_sandbox(inner, &mut self.view, &user.home));
            if inner.is_some() && Preset::allow_inner_sandbox(self.settings) {
                opened.push("mounts for its own sandbox (no Landlock)".into());
            }
            if self.shows_home {
                let mut seeder = Seeder {
                    view: &mut self.view,
                    home,
                    inner_sandbox: inner,
                };
                preset.seed.iter().try_for_each(|path| seeder.copy(path))?;
                for (path, names) in &preset.seed_members {
                    seeder.copy_members(path, names)?;
                }
            }
        }
        Draft {
            view: &self.view,
            bundle,
            user,
            has_hosts_network,
        }
        .furnish(home, lasts)?;
        Ok(lock.map(|lock| (directory, lock)))
    }
}
