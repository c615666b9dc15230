//! Finds accesses to one shared byte that no barrier orders.

use crate::protocol::Operation;

const PAGE_BYTES: usize = 256;

#[derive(Clone, Copy, PartialEq)]
pub enum Atomicity {
    Plain,
    Atomic,
    /// A non-atomic access to naturally aligned 64-bit scalars, which the device does not tear.
    Scalar64,
}

const ATOMICITIES: [Atomicity; 3] = [Atomicity::Plain, Atomicity::Atomic, Atomicity::Scalar64];

#[derive(Clone, Copy)]
pub struct AccessKind {
    pub operation: Operation,
    pub atomicity: Atomicity,
}

impl AccessKind {
    pub fn is_write(self) -> bool {
        self.operation != Operation::Load
    }
}

/// An earlier access that no barrier separates from the current one.
#[derive(Clone, Copy)]
pub struct Race {
    /// Its wave and lane.
    pub thread: (usize, usize),
    /// A `Scalar64` load and store: the load returns a complete old or new value.
    pub is_untorn: bool,
}

#[derive(Clone, Copy, Default)]
struct AccessRecord {
    time: u32,
    wave: u16,
    lane: u16,
}

/// Indexed by atomicity, then by whether the access writes. Waves run one after another between
/// barriers, so two records for each kind of access suffice: the latest, and one that it does not
/// follow, from another wave if there is any.
type History = [[[AccessRecord; 2]; 2]; ATOMICITIES.len()];

pub struct Races {
    /// A page is empty until its first access.
    pages: Vec<Vec<History>>,
    now: u32,
    group_synced: u32,
    waves_synced: Vec<u32>,
}

impl Races {
    pub fn new(bytes: usize, waves: usize) -> Self {
        let pages = vec![Vec::new(); bytes.div_ceil(PAGE_BYTES)];
        Self { pages, now: 1, group_synced: 1, waves_synced: vec![0; waves] }
    }

    pub fn sync_thread_block(&mut self) {
        self.now += 1;
        self.group_synced = self.now;
    }

    pub fn sync_wave(&mut self, wave: usize) {
        self.now += 1;
        self.waves_synced[wave] = self.now;
    }

    /// Records an access, and returns an earlier one that it races with. Two writes of the same
    /// value do not race, nor do two `Scalar64` writes, of which the last wins.
    pub fn record(
        &mut self,
        byte: usize,
        (wave, lane): (usize, usize),
        kind: AccessKind,
        changes: bool,
    ) -> Option<Race> {
        let this = AccessRecord { time: self.now, wave: wave as u16, lane: lane as u16 };
        let (group_synced, wave_synced) = (self.group_synced, self.waves_synced[wave]);
        let concurrent = |other: &AccessRecord| {
            other.time >= group_synced
                && (other.wave != this.wave || other.lane != this.lane && other.time >= wave_synced)
        };
        let page = &mut self.pages[byte / PAGE_BYTES];
        page.resize(PAGE_BYTES, History::default());
        let history = &mut page[byte % PAGE_BYTES];
        let mut race = None;
        for (atomicity, [reads, writes]) in ATOMICITIES.into_iter().zip(history.iter()) {
            let atomic = [atomicity, kind.atomicity].map(|each| each == Atomicity::Atomic);
            if atomic == [true; 2] {
                continue;
            }
            let is_untorn = [atomicity, kind.atomicity] == [Atomicity::Scalar64; 2];
            let is_benign_write =
                kind.is_write() && (is_untorn || !changes && atomic == [false; 2]);
            let earlier_write = writes.iter().find(|record| !is_benign_write && concurrent(record));
            let earlier_read = || reads.iter().find(|record| kind.is_write() && concurrent(record));
            if let Some(record) = earlier_write.or_else(earlier_read) {
                race = race
                    .or(Some(Race { thread: (record.wave.into(), record.lane.into()), is_untorn }));
            }
        }
        let [latest, earlier] = &mut history[kind.atomicity as usize][usize::from(kind.is_write())];
        if concurrent(latest) && (latest.wave != this.wave || !concurrent(earlier)) {
            *earlier = *latest;
        }
        *latest = this;
        race
    }
}
