//! MUNGE's credentials, through the site's own library, which is loaded only if it is used.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::ptr::null_mut;
use std::sync::OnceLock;

use libloading::Library;

const OPTION_TTL: c_int = 4;
const OPTION_SOCKET: c_int = 8;

type Context = *mut c_void;

/// As `munge.h` declares them.
struct Functions {
    create: unsafe extern "C" fn() -> Context,
    destroy: unsafe extern "C" fn(Context),
    set: unsafe extern "C" fn(Context, c_int, ...) -> c_int,
    explain: unsafe extern "C" fn(Context) -> *const c_char,
    encode: unsafe extern "C" fn(*mut *mut c_char, Context, *const c_void, c_int) -> c_int,
    decode: unsafe extern "C" fn(
        *const c_char,
        Context,
        *mut *mut c_void,
        *mut c_int,
        *mut u32,
        *mut u32,
    ) -> c_int,
    _library: Library,
}

fn functions() -> Result<&'static Functions, String> {
    static LOADED: OnceLock<Result<Functions, libloading::Error>> = OnceLock::new();
    // SAFETY: the library has no constructors to speak of, these are its functions' types, and it
    // stays loaded for as long as they are kept.
    let load = || unsafe {
        let library = Library::new("libmunge.so.2")?;
        Ok(Functions {
            create: *library.get(b"munge_ctx_create")?,
            destroy: *library.get(b"munge_ctx_destroy")?,
            set: *library.get(b"munge_ctx_set")?,
            explain: *library.get(b"munge_ctx_strerror")?,
            encode: *library.get(b"munge_encode")?,
            decode: *library.get(b"munge_decode")?,
            _library: library,
        })
    };
    LOADED.get_or_init(load).as_ref().map_err(|error| format!("MUNGE is not installed: {error}"))
}

/// Each call waits for `munged`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Munge {
    pub socket: Option<PathBuf>,
    /// In seconds; zero for `munged`'s own.
    pub lifetime: u16,
}

impl Munge {
    /// A credential is good only on the connection that it was made for, so it can live long. `munged`
    /// also takes its lifetime as how far two hosts' clocks may differ, and allows an hour at most.
    pub fn at(socket: Option<PathBuf>) -> Self {
        Self { socket, lifetime: 3600 }
    }

    pub fn encode(&self, payload: &[u8]) -> Result<Vec<u8>, String> {
        let mut credential = null_mut();
        // SAFETY: the payload is valid for its length. On success the credential is a string from
        // malloc, which is ours to free.
        unsafe {
            self.call(|munge, context| {
                (munge.encode)(
                    &mut credential,
                    context,
                    payload.as_ptr().cast(),
                    payload.len() as c_int,
                )
            })?;
            let bytes = CStr::from_ptr(credential).to_bytes().to_vec();
            libc::free(credential.cast());
            Ok(bytes)
        }
    }

    /// The user who made it, and its payload.
    pub fn decode(&self, credential: &[u8]) -> Result<(u32, Vec<u8>), String> {
        let credential =
            CString::new(credential).map_err(|_| "MUNGE: Invalid credential format")?;
        let (mut payload, mut length, mut uid, mut gid) = (null_mut(), 0, u32::MAX, u32::MAX);
        // SAFETY: all pointers are to live values. The payload is null, or `length` bytes from malloc
        // that are ours to free, which some failures return too.
        unsafe {
            let result = self.call(|munge, context| {
                (munge.decode)(
                    credential.as_ptr(),
                    context,
                    &mut payload,
                    &mut length,
                    &mut uid,
                    &mut gid,
                )
            });
            let bytes = payload
                .as_ref()
                .map(|_| std::slice::from_raw_parts(payload.cast(), length as usize).to_vec());
            libc::free(payload);
            result.map(|()| (uid, bytes.unwrap_or_default()))
        }
    }

    fn call(&self, act: impl FnOnce(&Functions, Context) -> c_int) -> Result<(), String> {
        let munge = functions()?;
        let socket =
            self.socket.as_ref().and_then(|path| CString::new(path.as_os_str().as_bytes()).ok());
        // SAFETY: the context is checked, and used only until it is destroyed. Each option gets the
        // type that it takes, and the explanation is copied while its context lives.
        unsafe {
            let context = (munge.create)();
            if context.is_null() {
                return Err("MUNGE: Out of memory".into());
            }
            (munge.set)(context, OPTION_TTL, c_int::from(self.lifetime));
            socket.inspect(|socket| _ = (munge.set)(context, OPTION_SOCKET, socket.as_ptr()));
            let code = act(munge, context);
            let cause = Some((munge.explain)(context)).filter(|cause| !cause.is_null());
            let cause = cause.map(|cause| CStr::from_ptr(cause).to_string_lossy().into_owned());
            (munge.destroy)(context);
            if code == 0 {
                Ok(())
            } else {
                Err(format!("MUNGE: {}", cause.unwrap_or(format!("error {code}"))))
            }
        }
    }
}
