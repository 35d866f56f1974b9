"""Under `read_only`, hold what a page would send to its server until the user approves it."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from playwright.async_api import BrowserContext, Error, Route

from remit.context.session import CallContext
from remit.core.events import Approval

_READING_METHODS = ("GET", "HEAD", "OPTIONS")
# A form can go by GET or over a WebSocket, where no request shows that it is one. So it is held
# in the page, before the page's own handlers see it. A page that gets around this can send no more
# than it could by itself, and its other methods are still held on the network.
_HOLD_FORMS = """(() => {
  const ask = window.remitMaySubmit, form = HTMLFormElement.prototype
  const { submit, requestSubmit } = form
  const own = (name, element) => Reflect.get(form, name, element)
  const may = element => ask(`${own('method', element).toUpperCase()} ${own('action', element)}`)
  let approved = null
  form.submit = function () { may(this).then(yes => yes && submit.call(this)) }
  addEventListener('submit', async event => {
    const { target, submitter } = event
    if (target === approved || own('method', target) === 'dialog') return
    event.preventDefault()
    event.stopImmediatePropagation()
    if (!await may(target)) return
    approved = target
    // A form cannot be submitted again while its first event is being handled.
    setTimeout(() => { requestSubmit.call(target, submitter); approved = null })
  }, true)
})()"""


class Submissions:
    """The user is asked only about what follows an action. A page's own sending is refused."""

    def __init__(self, source: str, note: Callable[[str], None]) -> None:
        self.held: list[str] = []
        self._source = source
        self._note = note
        # During an action: whether the user lets it send, once that is known.
        self._answer: asyncio.Future[bool] | None = None

    async def guard(self, tabs: BrowserContext) -> None:
        await tabs.expose_function("remitMaySubmit", self._may_send)
        await tabs.add_init_script(_HOLD_FORMS)
        await tabs.route("**/*", self._route)

    @contextmanager
    def acting(self) -> Iterator[None]:
        self._answer = answer = asyncio.get_running_loop().create_future()
        try:
            yield
        finally:
            self._answer, self.held = None, []
            if not answer.done():
                answer.set_result(False)

    async def ask(self, context: CallContext) -> None:
        """Raise `Refusal`, or send what is held and all else that the action leads to."""
        assert self._answer
        targets = "\n".join(dict.fromkeys(self.held))
        reason = f"the page would submit to {self.held[0].partition(' ')[2]}"
        arguments = {"requests": targets}
        question = Approval(
            context.call_id, "browser", arguments, reason, "read_only", self._source, targets
        )
        await context.session.require_approval(question, scope=targets)
        self.held = []
        self._answer.set_result(True)

    async def _may_send(self, target: object, *, hold: bool = True) -> bool:
        target, answer = str(target)[:300], self._answer
        if answer and answer.done():
            return answer.result()
        if answer and hold:
            self.held.append(target)
            return await asyncio.shield(answer)
        self._note(f"Not sent (rule `read_only`, {self._source}): {target}")
        return False

    async def _route(self, route: Route) -> None:
        request = route.request
        # An action waits for its navigation, so that cannot wait for the user.
        navigates = request.is_navigation_request()
        with suppress(Error):
            if request.method in _READING_METHODS or await self._may_send(
                f"{request.method} {request.url}", hold=not navigates
            ):
                await route.fallback()
            elif navigates:
                # This leaves the page as it is, where a failure would show an error page.
                await route.fulfill(status=204)
            else:
                await route.abort("accessdenied")
