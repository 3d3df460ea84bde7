"""Common things that a frame may show, model-written. A query has to hold its own against those that fit a frame."""

_THINGS = """
man woman boy girl baby child teenager elderly-person couple family crowd audience soldier police-officer doctor chef
worker farmer athlete dancer singer teacher student presenter astronaut bride face hand feet eyes hair dog cat horse
cow sheep pig goat chicken duck bird eagle parrot owl fish shark whale dolphin turtle snake lizard frog insect
butterfly spider bee rabbit mouse squirrel deer bear lion tiger elephant giraffe zebra monkey wolf fox camel penguin
dinosaur car truck bus van taxi motorcycle bicycle scooter train tram airplane helicopter rocket drone boat ship kayak
tractor excavator forklift ambulance skateboard wheelchair stroller engine wheel dashboard road street highway
sidewalk crosswalk parking-lot bridge tunnel railway airport harbour city village skyscraper house tower castle church
temple ruins factory warehouse construction-site farm stadium playground park garden swimming-pool gas-station market
fence gate driveway porch roof stairs elevator kitchen living-room bedroom bathroom office classroom corridor lobby
garage workshop laboratory hospital library museum gym restaurant bar shop supermarket stage studio meeting-room
empty-room door window wall floor ceiling beach sea lake river waterfall underwater mountain hill valley cliff cave
desert forest jungle field meadow island volcano glacier sky clouds sunset night rain snow ice fog storm lightning
rainbow fire smoke explosion fireworks sun moon stars planet galaxy tree flowers grass leaves bush cactus mushroom
rocks gravel sand mud water wood bricks concrete asphalt tiles metal glass fabric paper carpet table chair sofa bed
desk shelf cupboard lamp mirror curtain pillow clock painting vase candle potted-plant sink toilet shower bathtub
fridge oven stove washing-machine bin box parcel bag suitcase umbrella ladder basket bucket bottle cup mug bowl plate
pan pot knife spoon fork jar can coffee tea wine beer juice milk pizza burger sandwich bread cake cookies ice-cream
chocolate pasta rice noodles soup salad meat eggs cheese sushi fruit apple banana orange strawberries vegetables
tomato potato phone laptop computer keyboard screen television camera microphone headphones speaker robot
circuit-board cables machine tools hammer drill scissors pen book newspaper map money coins keys watch glasses
jewellery medicine microscope weapon sword flag sign statue tent toy doll ball balloon gift lego cards chess shirt
jacket coat dress suit uniform jeans shoes hat helmet mask gloves backpack costume makeup tattoo guitar piano drums
violin trumpet football basketball tennis baseball golf volleyball hockey cricket boxing wrestling swimming surfing
skiing skating cycling running climbing gymnastics yoga weightlifting fishing racing dancing singing cooking eating
drinking talking walking sitting standing sleeping reading writing typing drawing cleaning driving shopping hugging
fighting laughing crying jumping wedding party concert parade protest interview lecture news cartoon anime video-game
movie advertisement text logo title-card slide chart diagram website spreadsheet source-code document handwriting
x-ray thermal-image security-camera-footage aerial-view silhouette pattern blur noise darkness blank-screen red yellow
green blue purple pink brown grey black white
"""

THINGS = [thing.replace("-", " ") for thing in _THINGS.split()]
