//! The program and the shared libraries that are loaded in this process.

use std::{
    ffi::{CStr, CString, OsStr, c_int, c_void},
    ops::Range,
    os::unix::ffi::OsStrExt,
    path::Path,
    ptr, slice,
};

/// The program, or a shared library.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostObject {
    /// Empty for the program.
    name: CString,
    base: usize,
    /// Its readable segments, at the addresses that its file gives them.
    segments: Vec<Range<u64>>,
}

/// An object that cannot be unloaded while this lives.
#[derive(Debug)]
pub struct HeldObject<'a> {
    object: &'a HostObject,
    handle: *mut c_void,
}

impl HostObject {
    /// All that are loaded now, the program first.
    pub fn all() -> Vec<Self> {
        unsafe extern "C" fn visit(
            info: *mut libc::dl_phdr_info,
            _: usize,
            list: *mut c_void,
        ) -> c_int {
            // SAFETY: the loader passes a description that is valid during this call, with a name
            // that is a C string and so many program headers. `list` is the vector below.
            let (info, name, headers, list) = unsafe {
                let info = &*info;
                (
                    info,
                    CStr::from_ptr(info.dlpi_name),
                    slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()),
                    &mut *list.cast::<Vec<HostObject>>(),
                )
            };
            let readable = (headers.iter())
                .filter(|it| it.p_type == libc::PT_LOAD && it.p_flags & libc::PF_R != 0);
            list.push(HostObject {
                name: name.into(),
                base: info.dlpi_addr as usize,
                segments: (readable.map(|it| it.p_vaddr..it.p_vaddr + it.p_filesz)).collect(),
            });
            0
        }
        let mut list = Vec::<Self>::new();
        // SAFETY: the callback takes this vector, which outlives the call.
        unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut list).cast()) };
        list
    }

    /// Its file. That of a library may have been replaced since it was loaded.
    pub fn path(&self) -> &Path {
        match self.name.is_empty() {
            true => Path::new("/proc/self/exe"),
            false => Path::new(OsStr::from_bytes(self.name.as_bytes())),
        }
    }

    /// Its readable segments, at the addresses that its file gives them.
    pub fn segments(&self) -> &[Range<u64>] {
        &self.segments
    }

    /// Keeps it loaded. `None` if it has been unloaded since it was listed.
    pub fn hold(&self) -> Option<HeldObject<'_>> {
        let name = match self.name.is_empty() {
            true => ptr::null(),
            false => self.name.as_ptr(),
        };
        // SAFETY: the name is null or a C string. With this flag nothing is loaded, so no code runs.
        let handle = unsafe { libc::dlopen(name, libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
        let held = (!handle.is_null()).then(|| HeldObject {
            object: self,
            handle,
        });
        // It may have been unloaded, and loaded again at another address.
        held.filter(|_| Self::all().contains(self))
    }
}

impl HeldObject<'_> {
    /// The memory at these addresses of its file, if they lie in one segment.
    ///
    /// # Safety
    /// Nothing writes to that memory while the result lives.
    pub unsafe fn bytes(&self, range: Range<u64>) -> Option<&[u8]> {
        let holds = |segment: &Range<u64>| segment.start <= range.start && range.end <= segment.end;
        let len = range.end.checked_sub(range.start)? as usize;
        self.object.segments.iter().any(holds).then(|| {
            let start = ptr::with_exposed_provenance(self.object.base + range.start as usize);
            // SAFETY: the range is in a readable segment of an object that stays loaded, and the
            // caller vouches that it does not change.
            unsafe { slice::from_raw_parts(start, len) }
        })
    }
}

impl Drop for HeldObject<'_> {
    fn drop(&mut self) {
        // SAFETY: the handle is from `dlopen`, and is closed once.
        unsafe { libc::dlclose(self.handle) };
    }
}
