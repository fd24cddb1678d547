//! `ebbtide top`.

mod screen;

use std::io::IsTerminal;
use std::process::ExitCode;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::ensure;
use ebbtide_client::Connection;
use ebbtide_core::Seconds;
use ebbtide_host::dirs::ServerDir;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use screen::Screen;

use crate::output::jobs::Order;
use crate::output::owners::By;
use crate::savings::SavingsCache;

#[derive(clap::Args)]
#[command(
    after_help = "Keys: s sorts, r reverses, / filters, t totals, the arrows scroll, and q quits.\n\n\
    Example:\n  ebbtide top --sort wait --filter climate"
)]
pub struct Options {
    /// state, name, rate, wait, period, next, calls or lost
    #[arg(long, default_value = "state", value_name = "ORDER")]
    sort: Order,
    /// Only jobs whose name, user, account, Slurm id, nodes or state contain this
    #[arg(long, default_value = "", hide_default_value = true, value_name = "TEXT")]
    filter: String,
    /// How often to ask the daemon
    #[arg(long, default_value = "0.5s", value_name = "TIME", value_parser = Seconds::positive)]
    interval: Seconds,
}

pub fn main(options: &Options) -> anyhow::Result<ExitCode> {
    ensure!(
        std::io::stdout().is_terminal(),
        "top needs a terminal; `ebbtide status` prints the same once"
    );
    let (dir, stop) = (ServerDir::from_environment(), super::stop_flag()?);
    let (savings_cache, (tell, news)) = (SavingsCache::start(dir.clone())?, mpsc::sync_channel(1));
    let interval = options.interval.max(Seconds(0.1)).duration();
    // A daemon that has frozen must not freeze the keys.
    std::thread::spawn(move || {
        let mut daemon: Option<Connection> = None;
        loop {
            let began = Instant::now();
            let asked = daemon.take().map_or_else(|| Connection::open(&dir, None), Ok);
            let status = asked.and_then(|mut it| it.status().inspect(|_| daemon = Some(it)));
            let pause = interval.max(began.elapsed().min(Duration::from_millis(200)) * 20);
            if tell.send(status.map_err(|error| error.to_string())).is_err() {
                return;
            }
            std::thread::sleep(pause);
        }
    });
    let (mut screen, mut terminal) =
        (Screen::new(options.sort, &options.filter), ratatui::try_init()?);
    // Crossterm never returns from reading a terminal that has hung up.
    let (pass, events) = mpsc::channel();
    std::thread::spawn(move || while pass.send(event::read()).is_ok() {});
    let mut watch = || {
        while !stop.load(Relaxed) && std::io::stdout().is_terminal() {
            news.try_iter().for_each(|status| screen.take(status, &savings_cache));
            terminal.draw(|frame| screen.draw(frame))?;
            if let Ok(event) = events.recv_timeout(Duration::from_millis(100))
                && let Event::Key(key) = event?
                && !press(&mut screen, key)
            {
                break;
            }
        }
        anyhow::Ok(ExitCode::SUCCESS)
    };
    let result = watch();
    let _ = ratatui::try_restore();
    result
}

/// Returns false to quit.
fn press(screen: &mut Screen, key: KeyEvent) -> bool {
    match key.code {
        KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => return false,
        KeyCode::Esc => (screen.filter, screen.is_typing) = (String::new(), false),
        KeyCode::Enter => screen.is_typing = false,
        KeyCode::Backspace if screen.is_typing => _ = screen.filter.pop(),
        KeyCode::Char(letter) if screen.is_typing => screen.filter.push(letter),
        KeyCode::Char('q') => return false,
        KeyCode::Char('/') => screen.is_typing = true,
        KeyCode::Char('r') => screen.is_reversed ^= true,
        KeyCode::Char('t') => {
            screen.by = By::CHOICES.get(screen.by.map_or(0, |by| by as usize + 1)).map(|it| it.1)
        }
        KeyCode::Char('s') => {
            screen.order = Order::CHOICES[(screen.order as usize + 1) % Order::CHOICES.len()].1
        }
        KeyCode::Down | KeyCode::Char('j') => screen.first += 1,
        KeyCode::Up | KeyCode::Char('k') => screen.first = screen.first.saturating_sub(1),
        KeyCode::PageDown => screen.first += 10,
        KeyCode::PageUp => screen.first = screen.first.saturating_sub(10),
        KeyCode::Home => screen.first = 0,
        _ => {}
    }
    true
}
