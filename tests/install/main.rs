//! `install` and `uninstall` on the files that people have, under `--prefix`; and `generate`.

mod apparmor;
mod containerd;
mod crio;
mod docker;
mod every_engine;
mod generate;
mod podman;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

const DOCKER: &str = "etc/docker/daemon.json";
const CONTAINERD: &str = "etc/containerd/config.toml";
const PODMAN: &str = "etc/containers/containers.conf.d/99-construct-runc.conf";
const CRIO: &str = "etc/crio/crio.conf.d/99-construct-runc.conf";
const CRI: &str = "io.containerd.grpc.v1.cri";
const CRI_3: &str = "io.containerd.cri.v1.runtime";
const BINARY: &str = "/usr/bin/construct-runc";

fn cli(arguments: &[&str]) -> Result<String, String> {
    let output = Command::new(env!("CARGO_BIN_EXE_construct-runc"))
        .args(arguments)
        .output()
        .unwrap();
    match output.status.code() {
        Some(0) => Ok(String::from_utf8(output.stdout).unwrap()),
        Some(1) => Err(String::from_utf8(output.stderr).unwrap()),
        _ => panic!("{output:?}"),
    }
}

struct Machine(TempDir);

impl Machine {
    fn empty() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// The file at `BINARY` spares each test a copy of the program.
    fn with(name: &str, content: impl AsRef<[u8]>) -> Self {
        let machine = Self::empty();
        machine.write(&BINARY[1..], "");
        machine.write(name, content);
        machine
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn toml(&self, name: &str) -> toml::Table {
        self.read(name)
            .trim_start_matches('\u{feff}')
            .parse()
            .unwrap()
    }

    fn handlers(&self, name: &str, plugin: &str) -> toml::Value {
        self.toml(name)["plugins"][plugin]["containerd"]["runtimes"].clone()
    }

    fn run(&self, arguments: &[&str]) -> Result<String, String> {
        cli(&[arguments, &["--prefix", self.0.path().to_str().unwrap()]].concat())
    }

    fn install(&self, engine: &str) -> Result<String, String> {
        self.run(&["install", engine, "--binary", BINARY])
    }

    /// Installs, and checks that doing it again changes nothing.
    fn install_twice(&self, engine: &str) -> String {
        let said = self.install(engine).unwrap();
        assert!(self.install(engine).unwrap().contains("nothing to change"));
        said
    }

    fn uninstall(&self, engine: &str) {
        self.run(&["uninstall", engine]).unwrap();
    }
}
